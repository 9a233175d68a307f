%% One queue's exact state, read from its own process and never from statistics.
-module(quorate_queue).

-export([take_over/1, observe/1, restore_ring/1]).
-export([definition/1, bindings/1, depth/1, depth_with_redelivered/1, head_expires/1]).

-type queue() :: tuple().

-spec observe(quorate_probe:json()) -> quorate_probe:json().
observe(#{<<"vhost">> := Vhost} = Request) ->
    Host = #{default_queue_type => quorate_inventory:default_queue_type(Vhost),
             quorum_group_size => quorate_node:quorum_group_size(),
             nodes => length(mnesia:system_info(db_nodes)),
             running_nodes => mnesia:system_info(running_db_nodes),
             partitioned => rabbit_node_monitor:partitions() =/= [],
             fenced => quorate_fence:holds(Vhost),
             missing_exchanges => [Name || Name <- maps:get(<<"exchanges">>, Request, []),
                                           not rabbit_exchange:exists(rabbit_misc:r(Vhost, exchange, Name))]},
    case lookup(Request) of
        none ->
            Host;
        Queue ->
            Depth = try depth(Queue) catch _:_ -> quorate_members:wake(Queue), undefined end,
            Host#{queue => quorate_json:known((definition(Queue))#{depth => Depth}),
                  label => quorate_label:read(Queue),
                  absent_members => [Node || Depth =:= undefined orelse is_map_key(<<"members">>, Request),
                                             Node <- quorate_members:absent(Queue)],
                  consumer_timeout_ms => consumer_timeout(Queue),
                  bindings => [quorate_json:binding(Binding) || is_map_key(<<"exchanges">>, Request),
                                                                Binding <- bindings(amqqueue:get_name(Queue))]}
    end.

%% Ends the queue's earlier channels and lets their last commands land, so that what is observed no longer moves.
-spec take_over(quorate_probe:json()) -> quorate_probe:json().
take_over(#{<<"evict">> := Key, <<"ledger">> := Ledger, <<"barrier">> := Barrier} = Request) ->
    quorate_probe:require_vhost(maps:get(<<"vhost">>, Request)),
    _ = Key =:= null orelse quorate_session:evict(Key),
    _ = Barrier andalso Ledger =/= null andalso quorate_ledger:fetch(Ledger),
    Leader = case lookup(Request) of
                 none -> none;
                 Queue -> amqqueue:get_pid(Queue)
             end,
    _ = Key =:= null orelse quorate_members:revive_vhost(maps:get(<<"vhost">>, Request)),
    Seen = case observe(Request) of
               #{queue := #{depth := _}} when Barrier, is_tuple(Leader) -> barrier(Leader, 5), observe(Request);
               Other -> Other
           end,
    Seen#{ledger => quorate_ledger:read(Ledger, Leader)}.

%% A consistent query can overtake publishes, which wait at low priority. A command that does nothing cannot.
barrier(_, 0) ->
    quorate_probe:fail(unavailable, "the quorum queue has no leader");
barrier(Server, Tries) ->
    Tag = make_ref(),
    ra:pipeline_command(Server, rabbit_fifo:make_settle({<<"quorate">>, self()}, []), Tag, low),
    receive
        {'$gen_cast', {queue_event, _, {_, {applied, [{Tag, _}]}}}} ->
            ok;
        {'$gen_cast', {queue_event, _, {_, {rejected, {not_leader, {_, _} = Leader, Tag}}}}} ->
            barrier(Leader, Tries - 1)
    after 2000 -> barrier(Server, Tries - 1)
    end.

%% A durable queue whose node is down is missing from the live table, but it is not gone.
lookup(#{<<"vhost">> := Vhost, <<"queue">> := Name} = Request) ->
    Resource = rabbit_misc:r(Vhost, queue, Name),
    case rabbit_amqqueue:lookup(Resource) of
        {ok, Queue} ->
            case quorate_members:repair(Queue) of
                true -> lookup(Request);
                false -> Queue
            end;
        {error, not_found} ->
            mnesia:dirty_read(rabbit_durable_queue, Resource) =:= []
                orelse quorate_probe:fail(unavailable, "the queue's node is down"),
            none
    end.

%% All but the default exchange's.
-spec bindings(tuple()) -> [tuple()].
bindings(Name) ->
    [Binding || {binding, {resource, _, _, Source}, _, _, _} = Binding <- rabbit_binding:list_for_destination(Name),
                Source =/= <<>>].

consumer_timeout(Queue) ->
    Own = rabbit_queue_type_util:args_policy_lookup(<<"consumer-timeout">>, fun min/2, Queue),
    hd([Ms || Ms <- [Own, application:get_env(rabbit, consumer_timeout, none)], is_integer(Ms)] ++ [null]).

-spec definition(queue()) -> quorate_probe:json().
definition(Queue) ->
    {resource, _, _, Name} = amqqueue:get_name(Queue),
    Common = #{name => Name,
               durable => amqqueue:is_durable(Queue),
               auto_delete => amqqueue:is_auto_delete(Queue),
               exclusive => is_pid(amqqueue:get_exclusive_owner(Queue)),
               arguments => quorate_json:arguments(amqqueue:get_arguments(Queue)),
               effective_policy => quorate_json:definition(rabbit_policy:effective_definition(Queue))},
    maps:merge(Common, placement(amqqueue:get_type(Queue), Queue)).

placement(rabbit_classic_queue, Queue) ->
    Mirrors = pids(amqqueue:get_slave_pids(Queue)),
    #{type => classic,
      leader => node(amqqueue:get_pid(Queue)),
      replicas => [node(Pid) || Pid <- Mirrors],
      unsynchronised => [node(Pid) || Pid <- Mirrors -- pids(amqqueue:get_sync_slave_pids(Queue))]};
placement(rabbit_quorum_queue, Queue) ->
    {_, Leader} = amqqueue:get_pid(Queue),
    #{type => quorum, leader => Leader, replicas => maps:get(nodes, amqqueue:get_type_state(Queue)) -- [Leader]};
placement(rabbit_stream_queue, _) ->
    #{type => stream};
placement(Type, _) ->
    #{type => Type}.

pids(Pids) when is_list(Pids) -> Pids;
pids(_) -> [].

%% Must run on the leader's node.
-spec depth_with_redelivered(queue()) -> quorate_probe:json() | undefined.
depth_with_redelivered(Queue) ->
    case depth(Queue) of
        #{ready := Ready} = Depth when Ready > 0 -> Depth#{redelivered => quorate_backlog:redelivered(Queue)};
        Other -> Other
    end.

%% Fails when the queue does not answer: a passive declare would say 0.
-spec depth(queue()) -> quorate_probe:json() | undefined.
depth(Queue) ->
    case amqqueue:get_type(Queue) of
        rabbit_classic_queue ->
            Keys = [messages_ready, messages_unacknowledged, message_bytes_ready, message_bytes_unacknowledged],
            {ok, [{_, Ready}, {_, Held}, {_, ReadyBytes}, {_, HeldBytes}]} =
                gen_server2:call(amqqueue:get_pid(Queue), {info, Keys}, 15000),
            depth(Ready, Held, ReadyBytes, HeldBytes);
        rabbit_quorum_queue ->
            {ok, #{num_messages := Total, num_ready_messages := Ready, enqueue_message_bytes := ReadyBytes,
                   checkout_message_bytes := HeldBytes}, _} =
                ra:consistent_query(amqqueue:get_pid(Queue), fun rabbit_fifo:overview/1, 10000),
            %% The total also counts dead letters that wait for their target's confirm.
            depth(Ready, Total - Ready, ReadyBytes, HeldBytes);
        _ ->
            undefined
    end.

depth(Ready, Held, ReadyBytes, HeldBytes) ->
    #{ready => Ready, unacknowledged => Held, ready_bytes => ReadyBytes, unacknowledged_bytes => HeldBytes}.

%% Must run on the leader's node, for a queue with ready messages.
-spec head_expires(queue()) -> boolean().
head_expires(Queue) ->
    case amqqueue:get_pid(Queue) of
        Pid when is_pid(Pid) ->
            %% #q.ttl_timer_ref
            quorate_backlog:inspect(Pid, fun(Process) -> element(15, Process) =/= undefined end);
        Server ->
            case ra:leader_query(Server, fun(State) -> rabbit_fifo:query_peek(1, State) end, 10000) of
                {ok, {_, {ok, [_ | Header]}}, _} -> quorate_deadline:from_header(Header) =/= none;
                {ok, {_, {error, _}}, _} -> false
            end
    end.

%% Rebinding appends a queue to a consistent-hash ring. Once all of its owners are back, their order is put back too.
-spec restore_ring(quorate_probe:json()) -> quorate_probe:json().
restore_ring(#{<<"vhost">> := Vhost, <<"exchange">> := #{<<"name">> := Name, <<"ring">> := Ring}}) ->
    Table = rabbit_exchange_type_consistent_hash_ring_state,
    Exchange = rabbit_misc:r(Vhost, exchange, Name),
    Owners = [rabbit_misc:r(Vhost, case IsExchange of true -> exchange; false -> queue end, Owner)
              || #{<<"name">> := Owner, <<"is_exchange">> := IsExchange} <- Ring],
    Buckets = maps:from_list(lists:zip(lists:seq(0, length(Owners) - 1), Owners)),
    Restore = fun() ->
                      [mnesia:write(Table, {chx_hash_ring, Exchange, Buckets, length(Owners)}, write)
                       || {chx_hash_ring, _, Now, _} <- mnesia:read(Table, Exchange, write),
                          lists:usort(maps:values(Now)) =:= lists:usort(Owners)]
              end,
    {atomic, _} = mnesia:sync_transaction(Restore),
    #{}.
