%% Keeps clients out of a virtual host, and lets them back in. Every operation is safe to repeat.
-module(quorate_fence).

-export([refuse/1, close/1, lift/1, holds/1, connections/1]).
-export([local_connections/1, close_local/1, set_listeners/1, keep_alive/2, watch/1]).

%% The queue limit is lifted too: nobody else can declare now, and a host at its limit has no room for a stage.
-spec refuse(quorate_probe:json()) -> quorate_probe:json().
refuse(#{<<"vhost">> := Vhost, <<"broker">> := Broker}) ->
    quorate_probe:require_vhost(Vhost),
    set_limits(Vhost, #{<<"max-connections">> => 0}),
    _ = quorate_probe:on_all(quorate_fence, watch, [Vhost]),
    _ = Broker andalso quorate_probe:on_all(quorate_fence, set_listeners, [suspend_listener]),
    #{}.

-spec close(quorate_probe:json()) -> quorate_probe:json().
close(#{<<"vhost">> := Vhost, <<"broker">> := Broker, <<"keep_alive">> := Queues}) ->
    _ = quorate_probe:on_all(quorate_fence, keep_alive, [Vhost, Queues]),
    _ = quorate_probe:on_all(quorate_fence, close_local, [case Broker of true -> '_'; false -> Vhost end]),
    #{}.

-spec lift(quorate_probe:json()) -> quorate_probe:json().
lift(#{<<"vhost">> := Vhost, <<"broker">> := Broker, <<"max_connections">> := Connections,
       <<"max_queues">> := Queues}) ->
    _ = case rabbit_vhost:exists(Vhost) of
            true -> set_limits(Vhost, #{<<"max-connections">> => Connections, <<"max-queues">> => Queues});
            %% A limit that was set while its virtual host was being deleted would fence the next one of that name.
            false -> rabbit_db_rtparams:delete(Vhost, <<"vhost-limits">>, <<"limits">>)
        end,
    _ = Broker andalso quorate_probe:on_all(quorate_fence, set_listeners, [resume_listener]),
    %% Healing a partition could bring the limit back.
    quorate_members:require_one_cluster(),
    #{}.

%% Whether the fence is up, and has been since it was last raised.
-spec holds(binary()) -> boolean().
holds(Vhost) ->
    refuses(rabbit_runtime_parameters:value(Vhost, <<"vhost-limits">>, <<"limits">>))
        andalso application:get_env(quorate, lifted, none) =/= Vhost.

refuses(not_found) -> false;
refuses(Limits) -> maps:get(<<"max-connections">>, rabbit_data_coercion:to_map(Limits), none) =:= 0.

%% Notes the limit's next change, which a look would miss if it were put back in between.
-spec watch(binary()) -> ok.
watch(Vhost) ->
    ok = application:unset_env(quorate, lifted),
    Caller = self(),
    {Watcher, Monitor} = spawn_monitor(fun() ->
                                               {ok, _} = mnesia:subscribe({table, rabbit_runtime_parameters, simple}),
                                               Caller ! {self(), watching},
                                               await_change({Vhost, <<"vhost-limits">>, <<"limits">>})
                                       end),
    receive
        {Watcher, watching} -> demonitor(Monitor, [flush]), ok;
        {'DOWN', Monitor, process, _, Why} -> error(Why)
    end.

await_change({Vhost, _, _} = Key) ->
    Lifted = receive
                 {mnesia_table_event, {write, {_, Key, Limits}, _}} -> not refuses(Limits);
                 {mnesia_table_event, {_, Record, _}} -> element(2, Record) =:= Key
             end,
    case Lifted of
        true -> application:set_env(quorate, lifted, Vhost);
        false -> await_change(Key)
    end.

set_limits(Vhost, Limits) ->
    ok = case [Limit || {_, Value} = Limit <- maps:to_list(Limits), Value =/= null] of
             [] -> clear_limits(Vhost, rabbit_runtime_parameters:list(Vhost, <<"vhost-limits">>));
             Set -> rabbit_vhost_limit:set(Vhost, Set, <<"quorate">>)
         end,
    quorate_disk:sync().

clear_limits(_, []) -> ok;
clear_limits(Vhost, _) -> rabbit_vhost_limit:clear(Vhost, <<"quorate">>).

%% Every listener but those for management, metrics and clustering.
-spec set_listeners(suspend_listener | resume_listener) -> ok.
set_listeners(Action) ->
    Spared = [clustering, http, https, 'http/prometheus', 'https/prometheus'],
    Ports = [Port || {listener, _, Protocol, _, _, Port, _} <- rabbit_networking:node_listeners(node()),
                     not lists:member(Protocol, Spared)],
    _ = [ok = ranch:Action(Ref) || {acceptor, _, Port} = Ref <- maps:keys(ranch:info()), lists:member(Port, Ports)],
    ok.

-spec connections(binary()) -> [{pid(), map()}].
connections(Vhost) ->
    lists:append(quorate_probe:on_all(quorate_fence, local_connections, [Vhost])).

-spec local_connections(binary() | '_') -> [{pid(), map()}].
local_connections(Vhost) ->
    %% Connections are tracked from events, so wait for those already sent.
    _ = gen_event:which_handlers(rabbit_event),
    [{Pid, #{name => Name, type => Type, user => User}}
     || {tracked_connection, _, _, _, Name, Pid, _, Type, _, _, User, _}
            <- rabbit_connection_tracking:list_on_node(node(), Vhost),
        node(Pid) =/= node() orelse is_process_alive(Pid)].

%% The second look catches a client that had passed the limit check but was not tracked yet.
-spec close_local(binary() | '_') -> ok.
close_local(Vhost) ->
    close_all(Vhost, 20),
    timer:sleep(10),
    close_all(Vhost, 20).

close_all(_, 0) ->
    error(connections_stay_open);
close_all(Vhost, Tries) ->
    case local_connections(Vhost) of
        [] -> ok;
        Connections ->
            _ = quorate_probe:parallel(fun close_one/1, Connections, 10000),
            close_all(Vhost, Tries - 1)
    end.

%% A second shutdown ends an AMQP connection whose client never answers the first.
close_one({Pid, #{type := Type}}) ->
    Why = "queues are being migrated; reconnect shortly",
    Monitor = monitor(process, Pid),
    _ = case Type of
            network -> rabbit_reader:shutdown(Pid, Why);
            direct -> erpc:call(node(Pid), amqp_direct_connection, server_close, [Pid, 320, Why]);
            _ -> Pid ! {shutdown, Why}
        end,
    receive {'DOWN', Monitor, process, _, _} -> ok after 100 -> ok end.

%% Uses the queues, from inside the broker so that no agent has to be up, until the fence lifts.
-spec keep_alive(binary(), [binary()]) -> ok.
keep_alive(_, []) ->
    ok;
keep_alive(Vhost, Names) ->
    spawn(fun() ->
                  group_leader(whereis(init), self()),
                  _ = [spawn_link(fun() -> keep_using(rabbit_misc:r(Vhost, queue, Name)) end) || Name <- Names],
                  await_lift(Vhost)
          end),
    ok.

-spec await_lift(binary()) -> no_return().
await_lift(Vhost) ->
    timer:sleep(500),
    case catch rabbit_vhost_limit:connection_limit(Vhost) of
        {ok, 0} -> await_lift(Vhost);
        _ -> exit(shutdown)
    end.

-spec keep_using(tuple()) -> no_return().
keep_using(Name) ->
    timer:sleep(try use(Name) catch _:_ -> 100 end),
    keep_using(Name).

%% Returns how long to wait before the next use.
use(Name) ->
    {ok, Queue} = rabbit_amqqueue:lookup(Name),
    _ = case amqqueue:get_type(Queue) of
            %% Only a consumer or a new configuration restarts a quorum queue's clock.
            rabbit_quorum_queue -> rabbit_quorum_queue:policy_changed(Queue);
            _ -> rabbit_amqqueue:stat(Queue)
        end,
    max(10, min(10000, rabbit_queue_type_util:args_policy_lookup(<<"expires">>, fun min/2, Queue) div 3)).
