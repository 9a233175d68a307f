%% Who is really there: the Raft members of a quorum queue, and the nodes, as opposed to what the records say.
-module(quorate_members).

-export([absent/1, wake/1, remove_orphans/1, repair/1, revive_vhost/1, require_one_cluster/0]).

%% The nodes that have booted and do not run their member. The second look rules out one that is being restarted.
-spec absent(tuple()) -> [node()].
absent(Queue) ->
    case amqqueue:get_type(Queue) of
        rabbit_quorum_queue ->
            {Name, _} = amqqueue:get_pid(Queue),
            Running = mnesia:system_info(running_db_nodes),
            case absent(Name, [Node || Node <- maps:get(nodes, amqqueue:get_type_state(Queue)),
                                       lists:member(Node, Running)]) of
                [] -> [];
                Nodes -> timer:sleep(1500), absent(Name, Nodes)
            end;
        _ ->
            []
    end.

absent(Name, Nodes) ->
    Answers = erpc:multicall(Nodes, erlang, whereis, [Name], 10000),
    [Node || {Node, {ok, undefined}} <- lists:zip(Nodes, Answers), erpc:call(Node, rabbit, is_booted, [], 10000)].

%% Members that a node started afresh, for lack of their names, wait for an election that nobody calls.
-spec wake(tuple()) -> ok.
wake(Queue) ->
    case amqqueue:get_pid(Queue) of
        {Name, _} ->
            Nodes = maps:get(nodes, amqqueue:get_type_state(Queue)),
            States = erpc:multicall(Nodes, ets, lookup_element, [ra_state, Name, 2], 10000),
            Followers = [Node || {Node, {ok, follower}} <- lists:zip(Nodes, States)],
            _ = 2 * length(Followers) > length(Nodes) andalso not lists:member({ok, leader}, States)
                andalso (catch ra:trigger_election({Name, hd(Followers)})),
            ok;
        _ ->
            ok
    end.

%% A crash or a healed partition can lose a quorum queue's record and leave its members. They would keep the name from
%% being declared again, or bring their old log into the new queue.
-spec remove_orphans(quorate_probe:json()) -> quorate_probe:json().
remove_orphans(#{<<"vhost">> := Vhost, <<"queue">> := Queue}) ->
    case rabbit_queue_type_util:qname_to_internal_name(rabbit_misc:r(Vhost, queue, Queue)) of
        {ok, Name} ->
            Nodes = mnesia:system_info(running_db_nodes),
            Answers = erpc:multicall(Nodes, ra_directory, uid_of, [quorum_queues, Name], 10000),
            Members = [{Name, Node} || {Node, {ok, Uid}} <- lists:zip(Nodes, Answers), is_binary(Uid)],
            _ = Members =:= [] orelse is_owned(Name)
                orelse [ra:force_delete_server(quorum_queues, Member) || Member <- Members],
            #{};
        _ ->
            #{}
    end.

%% A partition can undo a swap, and the orphaned members then write their leader into the classic queue's record.
%% Nothing in the broker can use or delete that record. Returns whether there was anything to do.
-spec repair(tuple()) -> boolean().
repair(Queue) ->
    case {amqqueue:get_type(Queue), amqqueue:get_pid(Queue)} of
        {rabbit_classic_queue, {Name, _}} ->
            require_one_cluster(),
            _ = [ra:force_delete_server(quorum_queues, {Name, Node}) || Node <- mnesia:system_info(running_db_nodes)],
            Leaders = [Pid || {_, Pid} <- amqqueue:get_gm_pids(Queue), rabbit_mnesia:is_process_alive(Pid)]
                -- amqqueue:get_slave_pids(Queue),
            _ = case Leaders of
                    [Pid | _] -> rabbit_amqqueue:update(amqqueue:get_name(Queue), fun(Q) -> amqqueue:set_pid(Q, Pid) end);
                    %% The swap had deleted its messages, which are in the stage.
                    [] -> rabbit_amqqueue:internal_delete(Queue, <<"quorate">>)
                end,
            true;
        _ ->
            false
    end.

%% Such a record also keeps a node that restarts from recovering the virtual host, whose clients it then refuses.
-spec revive_vhost(binary()) -> ok.
revive_vhost(Vhost) ->
    _ = rabbit_vhost_sup_sup:is_vhost_alive(Vhost) orelse not rabbit:is_booted()
        orelse rabbit_vhost_sup_sup:start_vhost(Vhost),
    ok.

%% A node that has just woken from a pause takes the others for stopped, and knows of no partition yet.
-spec require_one_cluster() -> ok.
require_one_cluster() ->
    Stopped = mnesia:system_info(db_nodes) -- mnesia:system_info(running_db_nodes),
    case rabbit_node_monitor:partitions() =/= []
        orelse lists:member({ok, true}, erpc:multicall(Stopped, rabbit, is_running, [], 3000)) of
        true -> quorate_probe:fail(unavailable, "the cluster is partitioned: restart the nodes of one side");
        false -> ok
    end.

%% A queue of another virtual host can have the same internal name.
is_owned(Name) ->
    lists:any(fun(Queue) -> case amqqueue:get_pid(Queue) of {Name, _} -> true; _ -> false end end,
              ets:tab2list(rabbit_durable_queue) ++ rabbit_amqqueue:list()).
