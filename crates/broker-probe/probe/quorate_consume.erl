%% Hands a queue's messages to the agent, and removes those that it has staged.
%%
%% The agent acknowledges the first so many (A), cancels (S) and asks to close (C). It gets messages (M), their end once
%% it has cancelled (E), and word that the ledger is exact (C).
-module(quorate_consume).

-export([serve/1]).

-record(state, {session :: quorate_session:session(),
                consumer :: quorate_consumer:consumer(),
                %% Newest first, both.
                unsent = [] :: [quorate_consumer:delivery()],
                unacknowledged = [] :: [term()],
                unsent_bytes = 0 :: non_neg_integer(),
                sent = 0 :: non_neg_integer(),
                acknowledged = 0 :: non_neg_integer()}).

-spec serve(quorate_session:session()) -> ok.
serve(#{socket := Socket, queue := Name, request := #{<<"prefetch">> := Prefetch} = Request} = Session) ->
    _ = process_flag(message_queue_data, off_heap),
    Ledger = quorate_ledger:open(Request, amqqueue:get_pid(quorate_client:lookup(Name))),
    Started = quorate_consumer:start(Session, Prefetch),
    quorate_probe:reply(Socket, #{}),
    quorate_session:listen(Session),
    #state{consumer = Consumer, acknowledged = Acknowledged} = loop(#state{session = Session, consumer = Started}),
    quorate_consumer:leave(Consumer),
    quorate_ledger:close(Ledger, Acknowledged),
    quorate_session:send(Session, <<"C">>).

%% Messages are sent once the mailbox is empty or the batch is large.
loop(#state{unsent_bytes = Bytes} = State) when Bytes >= 262144 ->
    loop(flush(State));
loop(#state{session = Session, consumer = Consumer, unsent = Unsent} = State) ->
    receive
        {tcp, _, <<"A", Count:64>>} ->
            quorate_session:listen(Session),
            loop(acknowledge(Count, State));
        {tcp, _, <<"S">>} ->
            quorate_session:listen(Session),
            loop(State#state{consumer = quorate_consumer:cancel(Consumer)});
        {tcp, _, <<"C">>} -> State;
        {tcp_closed, _} -> State;
        {tcp_error, _, _} -> State;
        evict -> State;
        Other -> loop(handle(Other, State))
    after case Unsent of [] -> infinity; _ -> 0 end ->
        loop(flush(State))
    end.

handle(Message, #state{session = Session, consumer = Before} = State) ->
    {Deliveries, Consumer} = quorate_consumer:handle(Message, Before),
    Next = lists:foldl(fun add/2, State#state{consumer = Consumer}, Deliveries),
    case quorate_consumer:has_ended(Consumer) andalso not quorate_consumer:has_ended(Before) of
        true -> Flushed = flush(Next), quorate_session:send(Session, <<"E">>), Flushed;
        false -> Next
    end.

add({_, Message, _} = Delivery, #state{unsent = Unsent, unsent_bytes = Bytes} = State) ->
    State#state{unsent = [Delivery | Unsent], unsent_bytes = Bytes + quorate_message:body_size(Message) + 256}.

flush(#state{session = Session, consumer = Consumer, unsent = Unsent, unacknowledged = Held, sent = Sent} = State) ->
    quorate_pieces:send(Session, quorate_consumer:with_deadlines(lists:reverse(Unsent), Consumer)),
    State#state{unsent = [], unsent_bytes = 0, sent = Sent + length(Unsent),
                unacknowledged = [Id || {Id, _, _} <- Unsent] ++ Held}.

acknowledge(Count, #state{acknowledged = Acknowledged} = State) when Count =< Acknowledged ->
    State;
acknowledge(Count, #state{consumer = Consumer, unacknowledged = Held, sent = Sent} = State) when Count =< Sent ->
    {Later, Staged} = lists:split(Sent - Count, Held),
    State#state{consumer = quorate_consumer:acknowledge(lists:reverse(Staged), Consumer), unacknowledged = Later,
                acknowledged = Count}.
