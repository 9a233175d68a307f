%% Puts messages straight into one queue. They pass no exchange, interceptor, size limit or check of their user_id.
%%
%% The agent sends pieces (P), and at last asks to close (C). It is told how many are confirmed, with no gap (K), and
%% that the ledger is exact (C). Its window is what limits a quorum queue's pending commands: a channel does not stop at
%% the soft limit either, but only slows its connection.
-module(quorate_publish).

-export([serve/1]).

-record(state, {session :: quorate_session:session(),
                queue :: tuple(),
                client :: quorate_client:client(),
                alarms :: [atom()],
                %% What is left of the last packet, or none while the next is awaited.
                input = none :: none | binary(),
                %% The pieces of a message that has not ended yet.
                begun = [] :: [binary()],
                published = 0 :: non_neg_integer(),
                confirmed = 0 :: non_neg_integer(),
                %% Confirms that came before an earlier one, sorted.
                ahead = [] :: [pos_integer()],
                reported = 0 :: non_neg_integer()}).

-spec serve(quorate_session:session()) -> ok.
serve(#{socket := Socket, queue := {resource, Vhost, _, _} = Name, request := Request} = Session) ->
    quorate_session:require(write, rabbit_misc:r(Vhost, exchange, <<>>), Session),
    Queue = quorate_client:lookup(Name),
    Ledger = quorate_ledger:open(Request, any),
    Alarms = rabbit_alarm:register(self(), {rabbit_reader, conserve_resources, []}),
    quorate_probe:reply(Socket, #{}),
    quorate_session:listen(Session),
    Last = loop(#state{session = Session, queue = Queue, client = quorate_client:new(Queue), alarms = Alarms}),
    quorate_ledger:close(Ledger, settle(Last, erlang:monotonic_time(millisecond) + 10000)),
    quorate_session:send(Session, <<"C">>).

%% Confirms are reported once the mailbox is empty.
loop(#state{confirmed = Confirmed, reported = Reported} = State) ->
    receive
        {tcp, _, <<"P", Pieces/binary>>} -> loop(resume(report(refresh(State#state{input = Pieces}))));
        {tcp, _, <<"C">>} -> State;
        {tcp_closed, _} -> State;
        {tcp_error, _, _} -> State;
        evict -> State;
        Other -> loop(resume(handle(Other, State)))
    after case Confirmed of Reported -> 1000; _ -> 0 end ->
        loop(report(refresh(State)))
    end.

report(#state{confirmed = Same, reported = Same} = State) ->
    State;
report(#state{session = Session, confirmed = Confirmed} = State) ->
    quorate_session:send(Session, <<"K", Confirmed:64>>),
    State#state{reported = Confirmed}.

%% Follows a classic queue's mirrors and leader, but not its name to another queue.
refresh(#state{queue = Known} = State) ->
    Queue = quorate_client:lookup(amqqueue:get_name(Known)),
    amqqueue:get_type(Queue) =:= amqqueue:get_type(Known)
        andalso lists:member(quorate_label:read(Known), [<<>>, quorate_label:read(Queue)])
        orelse quorate_probe:fail(unavailable, "the queue was replaced"),
    State#state{queue = Queue}.

%% It waits out an alarm as a client would, which is held only once it has published.
resume(#state{input = none} = State) -> State;
resume(#state{alarms = [_ | _], published = Published} = State) when Published > 0 -> State;
resume(State) -> feed(State).

feed(#state{session = Session, input = Input, begun = Begun} = State) ->
    case credit_flow:blocked() orelse quorate_pieces:take(Input, Begun) of
        true ->
            State;
        {message, Staged, Rest} ->
            feed(deliver(Staged, State#state{input = Rest, begun = []}));
        {more, Pieces} ->
            quorate_session:listen(Session),
            State#state{input = none, begun = Pieces}
    end.

deliver(Staged, #state{queue = Queue, client = Client, published = Published} = State) ->
    Message = quorate_message:decode(Staged, amqqueue:get_name(Queue)),
    act(quorate_client:deliver(Queue, Message, Published + 1, Client), State#state{published = Published + 1}).

handle({conserve_resources, Source, Conserve}, #state{alarms = Alarms} = State) ->
    State#state{alarms = [Source || Conserve] ++ lists:delete(Source, Alarms)};
handle(Other, #state{client = Client} = State) ->
    act(quorate_client:handle(Other, Client), State).

act({Actions, Client}, State) ->
    lists:foldl(fun act_on/2, State#state{client = Client}, Actions).

act_on({settled, _, Numbers}, #state{confirmed = Confirmed, ahead = Ahead} = State) ->
    advance(Confirmed, lists:merge(lists:sort(Numbers), Ahead), State);
act_on({rejected, _, [_ | _]}, State) ->
    _ = report(State),
    quorate_probe:fail(unavailable, "the queue rejected a message: it is full, or lost its leader");
act_on(_, State) ->
    State.

advance(Confirmed, [Next | Ahead], State) when Next =< Confirmed + 1 -> advance(max(Confirmed, Next), Ahead, State);
advance(Confirmed, Ahead, State) -> State#state{confirmed = Confirmed, ahead = Ahead}.

%% Whatever ended the session, the count is exact only if the queue has taken all that it was sent.
settle(#state{published = Count, confirmed = Count}, _) ->
    Count;
settle(State, Deadline) ->
    receive
        Message -> settle(handle(Message, State), Deadline)
    after max(0, Deadline - erlang:monotonic_time(millisecond)) ->
        quorate_probe:fail(unavailable, "the queue does not confirm")
    end.
