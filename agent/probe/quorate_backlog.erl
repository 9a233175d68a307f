%% What only a queue's own state says about its backlog. The positions in its records are those of 3.12 and 3.13.
-module(quorate_backlog).

-export([redelivered/1, can_fold/1]).

%% How many messages, from the head, it takes to cover those that a consumer would get as redelivered.
-spec redelivered(tuple()) -> non_neg_integer().
redelivered(Queue) ->
    case amqqueue:get_pid(Queue) of
        Pid when is_pid(Pid) ->
            try sys:replace_state(Pid, fun throw_redelivered/1, 15000) of
                _ -> error(state_was_replaced)
            catch
                error:{callback_failed, _, {throw, {redelivered, Count}}} -> Count
            end;
        Server ->
            %% #rabbit_fifo.returns
            {ok, {_, Count}, _} = ra:leader_query(Server, fun(State) -> lqueue:len(element(5, State)) end, 10000),
            Count
    end.

%% Throwing leaves the state as it is, and spares copying the backlog out with it.
-spec throw_redelivered(tuple()) -> no_return().
throw_redelivered(Server) ->
    Process = element(4, Server),
    Cover = fun(Store, {Before, Covered}) ->
                    {Before + rabbit_variable_queue:len(Store),
                     case delivered(Store) of 0 -> Covered; Count -> Before + Count end}
            end,
    {_, Redelivered} = lists:foldl(Cover, {0, 0}, stores(element(5, Process), element(6, Process))),
    throw({redelivered, Redelivered}).

%% From #vqstate.q3, in memory, and #vqstate.delta, on disk: those below #vqstate.next_deliver_seq_id.
delivered(Store) ->
    Next = element(8, Store),
    InMemory = lqueue:fold(fun(Status, Count) when element(2, Status) < Next -> Count + 1;
                              (_, Count) -> Count
                           end, 0, element(5, Store)),
    case element(4, Store) of
        {delta, _, 0, _, _} -> InMemory;
        {delta, Start, OnDisk, _, _} -> InMemory + max(0, min(OnDisk, Next - Start))
    end.

%% A restart loses transient messages but leaves their index entries, below #vqstate.transient_threshold. A consumer's
%% read skips those. A fold returns them, or crashes the queue.
-spec can_fold(tuple()) -> boolean().
can_fold(Master) ->
    lists:all(fun(Store) ->
                      {delta, Start, OnDisk, _, _} = element(4, Store),
                      OnDisk =:= 0 orelse Start >= element(17, Store)
              end, stores(rabbit_mirror_queue_master, Master)).

%% One for each priority, highest first.
stores(rabbit_mirror_queue_master, Master) -> stores(element(5, Master), element(6, Master));
stores(rabbit_priority_queue, {passthrough, _, Store}) -> [Store];
stores(rabbit_priority_queue, {state, _, Stores, _}) -> [Store || {_, Store} <- Stores];
stores(rabbit_variable_queue, Store) -> [Store].
