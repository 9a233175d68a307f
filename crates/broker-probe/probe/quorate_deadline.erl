%% When a message expires. Queues keep that beside the message, and work it out anew from the TTL of one that arrives.
-module(quorate_deadline).

-export([from_properties/1, from_header/1, keep/3]).

%% A classic queue's #message_properties, which count microseconds.
-spec from_properties(tuple()) -> quorate_message:deadline().
from_properties({message_properties, undefined, _, _}) -> none;
from_properties({message_properties, Expiry, _, _}) -> (Expiry + 999) div 1000.

%% A quorum queue's header of a message.
-spec from_header(term()) -> quorate_message:deadline().
from_header([_Size | Expiry]) -> Expiry;
from_header(#{expiry := Expiry}) -> Expiry;
from_header(_) -> none.

%% Gives the message, as its own TTL, the time that is left. Nodes' clocks can differ, so it never gets more than it
%% had, nor more than the ten years that the broker allows.
-spec keep(quorate_message:message(), pos_integer(), tuple()) -> quorate_message:message().
keep(Message, Deadline, Queue) ->
    shorten(Message, min(max(0, Deadline - os:system_time(millisecond)), 315360000000), Queue).

%% The properties stay decoded, or a quorum queue would not look at them. The ninth is `expiration'.
shorten({basic_message, _, _, Stored, _, _} = Message, Left, _) ->
    {content, Class, Properties, _, Protocol, Body} = rabbit_binary_parser:ensure_content_decoded(Stored),
    {ok, Own} = rabbit_basic:parse_expiration(Properties),
    Shortened = setelement(9, Properties, integer_to_binary(min(Left, Own))),
    setelement(4, Message, {content, Class, Shortened, none, Protocol, Body});
shorten(Message, Left, Queue) ->
    Ttl = min(Left, mc:ttl(Message)),
    mc:set_ttl(Ttl, for_mqtt(Message, Ttl, Queue)).

%% An MQTT subscriber is told the TTL less the time since the timestamp, and its connection fails if there is none.
for_mqtt(Message, Ttl, {resource, _, _, <<"mqtt-subscription-", _/binary>>}) ->
    Start = case {mc:timestamp(Message), mc:ttl(Message)} of
                {Timestamp, Own} when is_integer(Timestamp), is_integer(Own) -> Timestamp + Own - Ttl;
                _ -> os:system_time(millisecond)
            end,
    mc:set_annotation(ts, Start, Message);
for_mqtt(Message, _, _) ->
    Message.
