%% The broker's part of an Inventory.
-module(quorate_inventory).

-export([take/1, default_queue_type/1, local_queues/1, local_clients/2, static_shovels/0]).

-spec take(quorate_probe:json()) -> quorate_probe:json().
take(#{<<"vhost">> := Vhost, <<"other_vhosts">> := WithOthers} = Request) ->
    User = quorate_probe:login(Request),
    rabbit_vhost:exists(Vhost) orelse quorate_probe:fail(not_found, "there is no virtual host '~ts'", [Vhost]),
    Common = #{broker_version => quorate_json:text(rabbit_misc:version()), login => login(User, Vhost)},
    case rabbit_feature_flags:is_enabled(khepri_db) of
        true ->
            Common#{khepri_enabled => true, vhost => #{name => Vhost}};
        _ ->
            Links = links(),
            Common#{khepri_enabled => false,
                    vhost => vhost(Vhost),
                    other_vhosts => [vhost(Other) || WithOthers, Other <- rabbit_vhost:list_names(), Other =/= Vhost],
                    foreign_quorum_queues => foreign_quorum_queues(Vhost),
                    links => [describe_link(Link) || Link <- Links],
                    shovel_sources => lists:flatmap(fun shovel_sources/1, Links),
                    fragile_links => lists:flatmap(fun fragility/1, Links)}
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
    Clients = quorate_probe:on_all(quorate_inventory, local_clients, [Vhost, quorate_fence:connections(Vhost)]),
    Connections = maps:from_list(lists:append([Found || {Found, _} <- Clients])),
    Live = maps:from_list(lists:append(quorate_probe:on_all(quorate_inventory, local_queues, [Vhost]))),
    Queues = [{Queue, maps:get(amqqueue:get_name(Queue), Live, {#{}, []})} || Queue <- queues(Vhost)],
    #{name => Vhost,
      default_queue_type => default_queue_type(Vhost),
      limits => quorate_json:known(#{max_connections => maps:get(<<"max-connections">>, Limits, undefined),
                                     max_queues => maps:get(<<"max-queues">>, Limits, undefined)}),
      tracing => rabbit_trace:enabled(Vhost),
      queues => [maps:merge(quorate_queue:definition(Queue), State#{declared_by => declared_by(Queue)})
                 || {Queue, {State, _}} <- Queues],
      exchanges => [exchange(Exchange) || Exchange <- rabbit_exchange:list(Vhost)],
      bindings => [quorate_json:binding(Binding)
                   || {binding, {resource, _, _, Source}, _, _, _} = Binding <- rabbit_binding:list(Vhost),
                      Source =/= <<>>],
      policies => [policy(Policy) || Policy <- rabbit_policy:list(Vhost)],
      operator_policies => [policy(Policy) || Policy <- rabbit_policy:list_op(Vhost)],
      consumers => with_clients(lists:append([Consumers || {_, {_, Consumers}} <- Queues]), Connections),
      readers => [maps:with([queue, connection, polls, requeues], Reader)
                  || Reader <- with_clients(lists:append([Readers || {_, Readers} <- Clients]), Connections)],
      notable_clients => [quorate_json:known(maps:with([connection, protocol, will], Client))
                          || #{protocol := Protocol, will := Will} = Client <- maps:values(Connections),
                             Will =/= false orelse Protocol =:= <<"stream">>],
      connections => map_size(Connections)}.

declared_by(Queue) ->
    quorate_json:text(maps:get(user, amqqueue:get_options(Queue), <<>>)).

%% With the durable ones whose node is down.
queues(Vhost) ->
    lists:ukeysort(2, rabbit_amqqueue:list(Vhost) ++ rabbit_amqqueue:list_down(Vhost)).

-spec default_queue_type(binary()) -> binary().
default_queue_type(Vhost) ->
    case maps:get(default_queue_type, vhost:get_metadata(rabbit_vhost:lookup(Vhost)), undefined) of
        %% The broker adds a default to declarations only if it is text, so this one is as good as none.
        rabbit_classic_queue -> <<>>;
        Type -> quorate_vhost:type_name(Type)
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
    Consumers = rabbit_amqqueue:consumers(Queue),
    Exclusive = Consumers =/= [] andalso amqqueue:get_type(Queue) =:= rabbit_classic_queue
        andalso is_pid(proplists:get_value(exclusive_consumer_pid,
                                           rabbit_amqqueue:info(Queue, [exclusive_consumer_pid]))),
    {Resource, {#{depth => Depth, head_expires => Ready > 0 andalso quorate_queue:head_expires(Queue)},
                [consumer(Name, Exclusive, Consumer) || Consumer <- Consumers,
                                                        element(2, Consumer) =/= quorate_consumer:tag()]}}.

consumer(Queue, Exclusive, {Channel, _, Acknowledges, Prefetch, _, _, Arguments, _}) ->
    {Channel, #{queue => Queue, exclusive => Exclusive, auto_ack => Acknowledges =:= false,
                unlimited_prefetch => Prefetch =:= 0,
                arguments => [quorate_json:text(Name) || {Name, _, _} <- Arguments]}}.

%% Those of the connections that are on this node, and the channels here that poll or requeue.
-spec local_clients(binary(), [{pid(), map()}]) -> {[{pid(), map()}], [{pid(), map()}]}.
local_clients(Vhost, Connections) ->
    Others = mnesia:system_info(running_db_nodes) -- [node()],
    Local = [{Pid, connection(Pid, Tracked)} || {Pid, Tracked} <- Connections, not lists:member(node(Pid), Others)],
    Mqtt = [Pid || {Pid, #{protocol := <<"MQTT">>}} <- Local],
    Wills = maps:from_list(lists:zip(Mqtt, quorate_probe:parallel(fun has_will/1, Mqtt, 5000))),
    {[{Pid, Client#{will => will(Protocol, maps:get(Pid, Wills, none))}}
      || {Pid, #{protocol := Protocol} = Client} <- Local],
     readers(Vhost)}.

connection(Pid, #{name := Name, user := User}) ->
    Details = lists:append([Found || {_, Found} <- ets:lookup(connection_created, Pid)]),
    Named = [Text || {client_properties, Properties} <- Details, is_list(Properties),
                     {<<"connection_name">>, longstr, Text} <- Properties],
    Protocol = case proplists:get_value(protocol, Details, <<>>) of
                   {Family, _} -> Family;
                   {_, _, _} -> 'AMQP';
                   Other -> Other
               end,
    maps:map(fun(_, Text) -> quorate_json:text(Text) end,
             #{connection => Name, user => User, protocol => Protocol, client_name => hd(Named ++ [<<>>])}).

has_will(Pid) ->
    rabbit_mqtt_reader:info(Pid, [will_msg]) =/= [{will_msg, undefined}].

%% Most releases close a Web MQTT connection that is asked.
will(_, {ok, HasWill}) -> HasWill;
will(Protocol, _) when Protocol =:= <<"MQTT">>; Protocol =:= <<"Web MQTT">> -> undefined;
will(_, _) -> false.

%% Reads the rows of rabbit_core_metrics:channel_stats/4 by position.
readers(Vhost) ->
    Pattern = erlang:make_tuple(9, '_', [{1, {'_', {resource, Vhost, queue, '_'}}}]),
    Rows = [Row || {{Channel, _}, Got, GotNoAck, _, _, Again, _, Empty, _} = Row
                       <- ets:match_object(channel_queue_metrics, Pattern),
                   Got + GotNoAck + Empty + Again > 0, is_process_alive(Channel)],
    [Reader || {_, #{polls := Polls, requeues := Requeues}} = Reader
                   <- lists:flatmap(fun present/1, quorate_probe:parallel(fun reader/1, Rows, 5000)),
               Polls orelse Requeues].

%% What was delivered, and is neither held nor acknowledged, was rejected. In this order of reading, traffic can only
%% hide a rejection, and never feign one.
reader({{Channel, {resource, _, _, Queue}} = Key, Got, GotNoAck, Delivered, _, Again, _, Empty, _}) ->
    Held = [Count || {_, Count} <- rabbit_channel:info(Channel, [messages_unacknowledged, acks_uncommitted])],
    Rejected = Got + Delivered - lists:sum(Held) - ets:lookup_element(channel_queue_metrics, Key, 7),
    {Channel, #{queue => Queue, polls => Got + GotNoAck + Empty > 0, requeues => Again > 0 andalso Rejected > 0}}.

%% Adds its client to what is known of each channel.
with_clients(Channels, Connections) ->
    Pids = lists:usort([Channel || {Channel, _} <- Channels]),
    Answers = quorate_probe:parallel(fun(Pid) -> client(Pid, Connections) end, Pids, 5000),
    Clients = maps:from_list(lists:zip(Pids, Answers)),
    [maps:merge(Client, Known) || {Channel, Known} <- Channels, Client <- present(maps:get(Channel, Clients))].

present({ok, Client}) -> [Client];
present({error, timeout}) -> quorate_probe:fail(unavailable, "a consumer's channel does not answer");
%% It has closed.
present({error, _}) -> [].

%% An MQTT connection consumes by itself, with no channel.
client(Pid, Connections) when is_map_key(Pid, Connections) ->
    maps:remove(will, maps:get(Pid, Connections));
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
    [#{kind => Kind, name => Name, vhost => Vhost, fields => rabbit_data_coercion:to_map(Value)}
     || {Kind, Component} <- [{shovel, <<"shovel">>}, {federation, <<"federation-upstream">>}],
        Parameter <- rabbit_runtime_parameters:list_component(Component),
        #{name := Name, vhost := Vhost, value := Value} <- [maps:from_list(Parameter)]]
        ++ lists:usort(lists:append(quorate_probe:on_all(quorate_inventory, static_shovels, []))).

%% The shovels in this node's configuration, in the words of dynamic ones.
-spec static_shovels() -> [map()].
static_shovels() ->
    [#{kind => shovel, name => quorate_json:text(Name), vhost => <<>>, fields => static_fields(Settings)}
     || lists:keymember(rabbitmq_shovel, 1, application:which_applications()),
        {Name, Settings} <- application:get_env(rabbitmq_shovel, shovels, [])].

static_fields(Settings) ->
    Get = fun proplists:get_value/3,
    %% The older format has `sources' and `destinations', keeps more at its top, and confirms by default.
    Source = Get(source, Settings, Get(sources, Settings, []) ++ Settings),
    Target = Get(destination, Settings, Get(destinations, Settings, []) ++ Settings),
    Mode = Get(ack_mode, Settings, case proplists:is_defined(source, Settings) of true -> no_ack; _ -> on_confirm end),
    Uris = fun(End) ->
                   [quorate_json:text(Uri)
                    || Uri <- Get(uris, End, Get(brokers, End, proplists:get_all_values(broker, End)))]
           end,
    quorate_json:known(#{<<"src-uri">> => Uris(Source), <<"src-queue">> => Get(queue, Source, undefined),
                         <<"dest-uri">> => Uris(Target),
                         <<"dest-protocol">> => atom_to_binary(Get(protocol, Target, amqp091)),
                         <<"dest-exchange">> => Get(exchange, Get(publish_fields, Target, []), undefined),
                         <<"ack-mode">> => binary:replace(atom_to_binary(Mode), <<"_">>, <<"-">>),
                         <<"reconnect-delay">> => ceil(Get(reconnect_delay, Settings, 5))}).

describe_link(#{fields := Fields} = Link) ->
    (maps:remove(fields, Link))#{
      queues => [#{vhost => Host, name => Queue}
                 || {Uri, Key} <- [{<<"src-uri">>, <<"src-queue">>}, {<<"dest-uri">>, <<"dest-queue">>}],
                    #{Key := Queue} <- [Fields], Host <- lists:usort([Vhost || {Vhost, _} <- ends(Uri, Fields)])]}.

shovel_sources(#{kind := shovel, name := Name, fields := #{<<"src-queue">> := Queue} = Fields}) ->
    Follows = maps:get(<<"dest-protocol">>, Fields, <<"amqp091">>) =:= <<"amqp091">>
        andalso maps:with([<<"dest-queue">>, <<"dest-exchange">>], Fields) =:= #{},
    [#{shovel => Name, queue => #{vhost => Vhost, name => Queue}, local => Local, follows_exchange => Follows}
     || {Vhost, Local} <- ends(<<"src-uri">>, Fields)];
shovel_sources(_) ->
    [].

fragility(#{kind := Kind, name := Name, vhost := Vhost, fields := Fields}) ->
    Mode = maps:get(<<"ack-mode">>, Fields, <<"on-confirm">>),
    Delay = maps:get(<<"reconnect-delay">>, Fields, 5),
    Settings = [["ack-mode ", Mode] || Mode =/= <<"on-confirm">>]
        ++ [io_lib:format("reconnect-delay ~0p", [Delay]) || Kind =:= shovel, not is_integer(Delay) orelse Delay < 1],
    Hosts = [Host || Uri <- [<<"uri">>, <<"src-uri">>, <<"dest-uri">>], {Host, _} <- ends(Uri, Fields)],
    [#{kind => Kind, name => Name, vhosts => lists:usort([Vhost || Kind =:= federation] ++ Hosts),
       setting => quorate_json:text(lists:join(" and ", Settings))} || Settings =/= []].

%% The virtual host of each URI under a key, and whether the URI names no machine.
ends(Key, Fields) ->
    lists:usort(lists:flatmap(fun uri_end/1, lists:flatten([maps:get(Key, Fields, [])]))).

uri_end(Uri) ->
    %% The virtual host is the third field of both kinds of parameters.
    try amqp_uri:parse(binary_to_list(if is_binary(Uri) -> Uri; true -> credentials_obfuscation:decrypt(Uri) end)) of
        {ok, Parameters} -> [{element(4, Parameters), element(1, Parameters) =:= amqp_params_direct}];
        _ -> []
    catch
        _:_ -> []
    end.
