%% Makes a message from the AMQP 0-9-1 frames of a publish, the form of Quorate's own messages and of format 1 stages.
-module(quorate_frames).

-export([message/2]).

%% As if it had come through the default exchange. Fails on anything but one whole publish.
-spec message(binary(), binary()) -> quorate_message:message().
message(Frames, Vhost) ->
    {Key, [{2, <<60:16, _:16, Size:64, Properties/binary>>} | Rest]} = routing_key(split(Frames)),
    Body = lists:foldl(fun({3, Fragment}, Earlier) -> [Fragment | Earlier] end, [], Rest),
    Size = iolist_size(Body),
    Content = rabbit_binary_parser:ensure_content_decoded(
                {content, 60, none, binary:copy(Properties), rabbit_framing_amqp_0_9_1, Body}),
    {ok, _} = rabbit_basic:parse_expiration(element(3, Content)),
    Maker = case quorate_client:has_containers() of true -> mc_amqpl; false -> rabbit_basic end,
    case Maker:message(rabbit_misc:r(Vhost, exchange, <<>>), binary:copy(Key), Content) of
        {ok, Message} -> Message;
        Message when element(1, Message) =/= error -> Message
    end.

split(<<>>) -> [];
split(<<Type, _:16, Size:32, Payload:Size/binary, 206, Rest/binary>>) -> [{Type, Payload} | split(Rest)].

%% A key that is too long for basic.publish goes ahead of it, in a method of Quorate's own.
routing_key([{1, <<60:16, 255:16, Key/binary>>}, {1, <<60:16, 40:16, _/binary>>} | Content]) ->
    {Key, Content};
routing_key([{1, <<60:16, 40:16, _:16, Skipped, _:Skipped/binary, Length, Key:Length/binary, _>>} | Content]) ->
    {Key, Content}.
