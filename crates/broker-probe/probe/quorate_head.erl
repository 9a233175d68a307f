%% Works on the messages at a queue's head. It consumes, since a get fails where there is a single active consumer.
-module(quorate_head).

-export([may_have/1, remove_if/2, mark_redelivered/2]).

%% Taking a quorum queue's head and giving it back would add a header to it, so look first. A classic queue cannot be
%% peeked at, and takes no harm.
-spec may_have(quorate_probe:json()) -> quorate_probe:json().
may_have(#{<<"vhost">> := Vhost, <<"queue">> := Name, <<"header">> := Header}) ->
    quorate_probe:require_vhost(Vhost),
    Answer = case rabbit_quorum_queue:peek(1, quorate_client:lookup(rabbit_misc:r(Vhost, queue, Name))) of
                 {ok, Fields} -> lists:keymember(<<"header.", Header/binary>>, 1, Fields);
                 {error, no_message_at_pos} -> false;
                 {error, classic_queue_not_supported} -> true
             end,
    #{answer => Answer}.

%% Removes the head if it has this header.
-spec remove_if(quorate_session:session(), binary()) -> ok.
remove_if(Session, Header) ->
    case take(Session, 1, fun() -> true end) of
        {{Id, Message, _}, Consumer} ->
            Unwanted = [Id || quorate_message:has_header(Header, Message)],
            quorate_consumer:leave(quorate_consumer:acknowledge(Unwanted, Consumer));
        {none, _} ->
            quorate_probe:fail(unavailable, "the queue's head was not delivered")
    end.

%% Nothing can be put in as redelivered. So one consumer takes the messages and ends, which returns them in order. Some
%% may have expired, so it does not wait for more than the queue has.
-spec mark_redelivered(quorate_session:session(), pos_integer()) -> ok.
mark_redelivered(#{queue := Name} = Session, Count) ->
    HasMore = fun() -> map_get(ready, quorate_queue:depth(quorate_client:lookup(Name))) > 0 end,
    quorate_consumer:leave(element(2, take(Session, Count, HasMore))).

%% Returns the last delivery.
take(Session, Count, MayCome) ->
    collect(Count, none, quorate_consumer:start(Session, Count), MayCome, 0).

%% It gives up after five idle seconds. It cancels, or an acknowledgement would bring the next message.
collect(Wanted, Last, Consumer, _, Idle) when Wanted =< 0; Idle >= 5000 ->
    {Last, quorate_consumer:cancel(Consumer)};
collect(Wanted, Last, Consumer, MayCome, Idle) ->
    receive
        Message ->
            {Deliveries, Next} = quorate_consumer:handle(Message, Consumer),
            collect(Wanted - length(Deliveries), lists:last([Last | Deliveries]), Next, MayCome, 0)
    after 50 ->
        collect(case MayCome() of true -> Wanted; false -> 0 end, Last, Consumer, MayCome, Idle + 50)
    end.
