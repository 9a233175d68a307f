%% The broker's part of an Inventory.
-module(quorate_inventory).

-export([take/1, default_queue_type/1, local_queues/1]).

-spec take(quorate_probe:json()) -> quorate_probe:json().
take(#{<<"vhost">> := Vhost, <<"other_vhosts">> := WithOthers} = Request) ->
    User = quorate_probe:login(Request),
    rabbit_vhost:exists(Vhost) orelse quorate_probe:fail(not_found, "there is no virtual host '~ts'", [Vhost]),
    Common = #{broker_version => quorate_json:text(rabbit_misc:version()), login => login(User, Vhost)},
    case rabbit_feature_flags:is_enabled(khepri_db) of
        true ->
            Common#{khepri_enabled => true, vhost => #{name => Vhost}};
        _ ->
            Common#{khepri_enabled => false,
                    vhost => vhost(Vhost),
                    other_vhosts => [vhost(Other) || WithOthers, Other <- rabbit_vhost:list_names(), Other =/= Vhost],
                    foreign_quorum_queues => foreign_quorum_queues(Vhost),
                    links => links()}
    end.

login({user, Name, Tags, _} = User, Vhost) ->
    Login = #{name => Name, tags => [quorate_json:text(Tag) || Tag <- Tags]},
    case rabbit_auth_backend_internal:exists(Name) of
        true ->
            Permissions = rabbit_auth_backend_internal:list_user_vhost_permissions(Name, Vhost),
            Topics = rabbit_auth_backend_internal:list_user_vhost_topic_permissions(Name, Vhost),
            quorate_json:known(Login#{permissions => hd([maps:from_list(P) || P <- Permissions] ++ [undefined]),
                                      topic_permissions => [maps:from_list(Topic) || Topic <- Topics]});
        false ->
            external_permissions(Login, User, Vhost)
    end.

%% Other backends list no patterns. What they refuse later fails that queue's move and leaves it whole.
external_permissions(Login, User, Vhost) ->
    try rabbit_access_control:check_vhost_access(User, Vhost, undefined, #{}) of
        _ -> Login#{permissions => #{configure => <<".*">>, write => <<".*">>, read => <<".*">>}}
    catch
        exit:_ -> Login
    end.

vhost(Vhost) ->
    Limits = rabbit_data_coercion:to_map(rabbit_vhost_limit:list(Vhost)),
    Connections = maps:from_list(quorate_fence:connections(Vhost)),
    Live = maps:from_list(lists:append(quorate_probe:on_all(quorate_inventory, local_queues, [Vhost]))),
    Queues = [{Queue, maps:get(amqqueue:get_name(Queue), Live, {#{}, []})} || Queue <- queues(Vhost)],
    #{name => Vhost,
      default_queue_type => default_queue_type(Vhost),
      limits => quorate_json:known(#{max_connections => maps:get(<<"max-connections">>, Limits, undefined),
                                     max_queues => maps:get(<<"max-queues">>, Limits, undefined)}),
      tracing => rabbit_trace:enabled(Vhost),
      queues => [maps:merge(quorate_queue:definition(Queue), State) || {Queue, {State, _}} <- Queues],
      exchanges => [exchange(Exchange) || Exchange <- rabbit_exchange:list(Vhost)],
      bindings => [quorate_json:binding(Binding)
                   || {binding, {resource, _, _, Source}, _, _, _} = Binding <- rabbit_binding:list(Vhost),
                      Source =/= <<>>],
      policies => [policy(Policy) || Policy <- rabbit_policy:list(Vhost)],
      operator_policies => [policy(Policy) || Policy <- rabbit_policy:list_op(Vhost)],
      consumers => consumers(lists:append([Consumers || {_, {_, Consumers}} <- Queues]), Connections),
      connections => map_size(Connections)}.

%% With the durable ones whose node is down.
queues(Vhost) ->
    lists:ukeysort(2, rabbit_amqqueue:list(Vhost) ++ rabbit_amqqueue:list_down(Vhost)).

-spec default_queue_type(binary()) -> binary().
default_queue_type(Vhost) ->
    case maps:get(default_queue_type, vhost:get_metadata(rabbit_vhost:lookup(Vhost)), undefined) of
        None when None =:= undefined; None =:= <<"undefined">> -> <<>>;
        Type when Type =:= rabbit_classic_queue; Type =:= <<"rabbit_classic_queue">> -> <<"classic">>;
        Type when Type =:= rabbit_quorum_queue; Type =:= <<"rabbit_quorum_queue">> -> <<"quorum">>;
        Type -> quorate_json:text(Type)
    end.

%% The state and consumers of the queues that this node leads. One that does not answer is left out.
-spec local_queues(binary()) -> [{tuple(), {quorate_probe:json(), list()}}].
local_queues(Vhost) ->
    Local = [Queue || Queue <- rabbit_amqqueue:list(Vhost), leader(amqqueue:get_pid(Queue)) =:= node()],
    [State || {ok, State} <- quorate_probe:parallel(fun live_state/1, Local, 10000)].

leader({_, Node}) -> Node;
leader(Pid) when is_pid(Pid) -> node(Pid);
leader(_) -> none.

live_state(Queue) ->
    #{ready := Ready} = Depth = quorate_queue:depth_with_redelivered(Queue),
    {resource, _, _, Name} = Resource = amqqueue:get_name(Queue),
    Channels = [element(1, Consumer) || Consumer <- rabbit_amqqueue:consumers(Queue)],
    Exclusive = Channels =/= [] andalso amqqueue:get_type(Queue) =:= rabbit_classic_queue
        andalso is_pid(proplists:get_value(exclusive_consumer_pid,
                                           rabbit_amqqueue:info(Queue, [exclusive_consumer_pid]))),
    {Resource, {#{depth => Depth, head_expires => Ready > 0 andalso quorate_queue:head_expires(Queue)},
                [{Name, Channel, Exclusive} || Channel <- Channels]}}.

consumers(Consumers, Connections) ->
    Pids = lists:usort([Channel || {_, Channel, _} <- Consumers]),
    Answers = quorate_probe:parallel(fun(Pid) -> client(Pid, Connections) end, Pids, 5000),
    Clients = maps:from_list(lists:zip(Pids, Answers)),
    [Client#{queue => Queue, exclusive => Exclusive}
     || {Queue, Channel, Exclusive} <- Consumers, Client <- present(maps:get(Channel, Clients))].

present({ok, Client}) -> [Client];
present({error, timeout}) -> quorate_probe:fail(unavailable, "a consumer's channel does not answer");
%% It has closed, or it is an agent's.
present({error, _}) -> [].

%% An MQTT connection consumes by itself, with no channel.
client(Pid, Connections) when is_map_key(Pid, Connections) ->
    #{name := Name, user := User} = maps:get(Pid, Connections),
    #{connection => quorate_json:text(Name), user => quorate_json:text(User)};
client(Channel, Connections) ->
    %% The call carries a deadline in monotonic time, which means nothing on another node.
    [{_, Connection}, {_, Prefetch}] =
        erpc:call(node(Channel), rabbit_channel, info, [Channel, [connection, global_prefetch_count]]),
    true = is_map_key(Connection, Connections),
    (client(Connection, Connections))#{global_qos => Prefetch > 0}.

exchange(Exchange) ->
    [{_, {resource, _, _, Name} = Resource}, {_, Type}, {_, Durable}, {_, AutoDelete}, {_, Arguments}] =
        rabbit_exchange:info(Exchange, [name, type, durable, auto_delete, arguments]),
    #{name => Name, type => Type, durable => Durable, auto_delete => AutoDelete,
      arguments => quorate_json:arguments(Arguments), ring => ring(Type, Resource)}.

ring('x-consistent-hash', Exchange) ->
    [quorate_json:destination(Owner)
     || {chx_hash_ring, _, Buckets, _} <- mnesia:dirty_read(rabbit_exchange_type_consistent_hash_ring_state, Exchange),
        {_, Owner} <- lists:sort(maps:to_list(Buckets))];
ring(_, _) ->
    [].

policy(Fields) ->
    #{name := Name, pattern := Pattern, 'apply-to' := ApplyTo, priority := Priority, definition := Definition} =
        maps:from_list(Fields),
    #{name => Name, pattern => Pattern, apply_to => ApplyTo, priority => trunc(Priority),
      definition => quorate_json:definition(Definition)}.

foreign_quorum_queues(Vhost) ->
    [#{vhost => Other, name => Name}
     || Queue <- rabbit_amqqueue:list(), amqqueue:get_type(Queue) =:= rabbit_quorum_queue,
        {resource, Other, _, Name} <- [amqqueue:get_name(Queue)], Other =/= Vhost].

links() ->
    [describe_link(Kind, maps:from_list(Parameter))
     || {Kind, Component} <- [{shovel, <<"shovel">>}, {federation, <<"federation-upstream">>}],
        Parameter <- rabbit_runtime_parameters:list_component(Component)].

describe_link(Kind, #{name := Name, vhost := Vhost, value := Value}) ->
    Fields = rabbit_data_coercion:to_map(Value),
    Ends = [{maps:get(Uri, Fields, []), maps:get(Queue, Fields)}
            || {Uri, Queue} <- [{<<"src-uri">>, <<"src-queue">>}, {<<"dest-uri">>, <<"dest-queue">>}],
               is_map_key(Queue, Fields)],
    #{kind => Kind, name => Name, vhost => Vhost,
      queues => [#{vhost => Host, name => Queue} || {Uris, Queue} <- Ends, Host <- uri_vhosts(Uris)]}.

uri_vhosts(Uris) when is_list(Uris) ->
    lists:usort(lists:flatmap(fun uri_vhosts/1, Uris));
uri_vhosts(Uri) ->
    %% The virtual host is the third field of both kinds of parameters.
    try amqp_uri:parse(binary_to_list(credentials_obfuscation:decrypt(Uri))) of
        {ok, Parameters} -> [element(4, Parameters)];
        _ -> []
    catch
        _:_ -> []
    end.
