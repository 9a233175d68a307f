%% What only a queue's own state says about its backlog. The positions in its records are those of 3.12 and 3.13.
-module(quorate_backlog).

-export([redelivered/1, deadlines/2, can_fold/1, inspect/2]).

-dialyzer({no_return, inspect/2}).

%% How many messages, from the head, it takes to cover those that a consumer would get as redelivered.
-spec redelivered(tuple()) -> non_neg_integer().
redelivered(Queue) ->
    case amqqueue:get_pid(Queue) of
        Pid when is_pid(Pid) ->
            inspect(Pid, fun count_redelivered/1);
        Server ->
            %% #rabbit_fifo.returns
            {ok, {_, Count}, _} = ra:leader_query(Server, fun(State) -> lqueue:len(element(5, State)) end, 10000),
            Count
    end.

%% Applies a function to a classic queue's #q, inside its process. It must run on that node.
-spec inspect(pid(), fun((tuple()) -> Answer)) -> Answer.
inspect(Pid, Read) ->
    try sys:replace_state(Pid, fun(Server) -> answer(Read, Server) end, 15000) of
        _ -> error(state_was_replaced)
    catch
        error:{callback_failed, _, {throw, {answer, Answer}}} -> Answer
    end.

%% Throwing leaves the state as it is, and spares copying the backlog out with it.
-spec answer(fun((tuple()) -> term()), tuple()) -> no_return().
answer(Read, Server) ->
    throw({answer, Read(element(4, Server))}).

count_redelivered(Process) ->
    Cover = fun({_, Store}, {Before, Covered}) ->
                    {Before + rabbit_variable_queue:len(Store),
                     case delivered(Store) of 0 -> Covered; Count -> Before + Count end}
            end,
    {_, Redelivered} = lists:foldl(Cover, {0, 0}, stores(Process)),
    Redelivered.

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

%% Those of a classic queue's deliveries that are not acknowledged yet. A delivery itself does not say.
-spec deadlines(pid(), [term()]) -> [quorate_message:deadline()].
deadlines(Pid, Ids) ->
    inspect(Pid, fun(Process) -> Stores = stores(Process), [deadline(Id, Stores) || Id <- Ids] end).

%% From #vqstate.ram_pending_ack or #vqstate.disk_pending_ack, and there from #msg_status.msg_props.
deadline({Priority, Id}, Stores) ->
    deadline(Id, [lists:keyfind(Priority, 1, Stores)]);
deadline(Id, [{_, Store}]) ->
    Status = case element(9, Store) of #{Id := InMemory} -> InMemory; _ -> map_get(Id, element(10, Store)) end,
    quorate_deadline:from_properties(element(tuple_size(Status), Status)).

%% A restart loses transient messages but leaves their index entries, below #vqstate.transient_threshold. A consumer's
%% read skips those. A fold returns them, or crashes the queue.
-spec can_fold(tuple()) -> boolean().
can_fold(Master) ->
    lists:all(fun({_, Store}) ->
                      {delta, Start, OnDisk, _, _} = element(4, Store),
                      OnDisk =:= 0 orelse Start >= element(17, Store)
              end, stores(rabbit_mirror_queue_master, Master)).

%% One for each priority, highest first.
stores(Process) ->
    stores(element(5, Process), element(6, Process)).

stores(rabbit_mirror_queue_master, Master) -> stores(Master);
stores(rabbit_priority_queue, {passthrough, _, Store}) -> [{none, Store}];
stores(rabbit_priority_queue, {state, _, Stores, _}) -> Stores;
stores(rabbit_variable_queue, Store) -> [{none, Store}].
