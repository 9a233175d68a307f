%% This node's health and settings.
-module(quorate_node).

-export([health/1, quorum_group_size/0, expired/0, expired_everywhere/0]).

-spec health(quorate_probe:json()) -> quorate_probe:json().
health(Request) ->
    _ = quorate_probe:login(Request),
    #{broker_version => quorate_json:text(rabbit_misc:version()),
      data_disk => quorate_json:known(#{path => quorate_json:text(rabbit:data_dir()),
                                        free_bytes => number(rabbit_disk_monitor:get_disk_free())}),
      disk_free_limit => rabbit_disk_monitor:get_disk_free_limit(),
      memory_used => vm_memory_monitor:get_process_memory(),
      memory_limit => vm_memory_monitor:get_memory_limit(),
      alarms => [Source || {{resource_limit, Source, Node}, _} <- rabbit_alarm:get_alarms(), Node =:= node()],
      partitions => rabbit_node_monitor:partitions(),
      in_maintenance => rabbit_maintenance:is_being_drained_local_read(node()),
      relaxed_redeclaration => application:get_env(rabbit, quorum_relaxed_checks_on_redeclaration, false),
      %% rabbit_plugins:active/0 would read every plugin from disk.
      plugins => [Name || {Name, _, _} <- application:which_applications(),
                          lists:prefix("rabbitmq_", atom_to_list(Name))],
      loopback_users => [quorate_json:text(User) || User <- application:get_env(rabbit, loopback_users, [])],
      boot_definitions => boot_definitions(),
      overwriting_interceptors => overwriting_interceptors(),
      death_counts_restart => rabbit_feature_flags:is_enabled(message_containers) =:= true
                                  andalso rabbit_feature_flags:is_enabled(message_containers_deaths_v2) =/= true,
      default_queue_type => quorate_vhost:type_name(application:get_env(rabbit, default_queue_type, undefined)),
      max_message_size => max_message_size(),
      quorum_group_size => quorum_group_size(),
      wal_max_bytes => maps:get(wal_max_size_bytes, ra_system:fetch(quorum_queues)),
      expired_messages => element(2, expired())}.

number(Value) when is_integer(Value) -> Value;
number(_) -> undefined.

%% What a plugin's interceptor does to a publish is unknown, so it is taken to overwrite.
overwriting_interceptors() ->
    [Name || {Name, true} <- persistent_term:get({rabbit, incoming_message_interceptors}, [])]
        ++ [Module || {_, Module} <- rabbit_registry:lookup_all(channel_interceptor),
                      lists:member('basic.publish', Module:applies_to())].

boot_definitions() ->
    Modern = application:get_env(rabbit, definitions, []),
    Sources = [application:get_env(rabbit, load_definitions, none),
               application:get_env(rabbitmq_management, load_definitions, none),
               proplists:get_value(local_path, Modern, none),
               %% A URL can carry credentials.
               proplists:is_defined(url, Modern) andalso "an HTTPS URL"],
    quorate_json:text(hd([Source || Source <- Sources, not is_atom(Source)] ++ [""])).

max_message_size() ->
    min(application:get_env(rabbit, max_message_size, 536870912), 536870912).

-spec quorum_group_size() -> pos_integer().
quorum_group_size() ->
    application:get_env(rabbit, quorum_cluster_size, 3).

-spec expired() -> {node(), non_neg_integer()}.
expired() ->
    Groups = maps:values(rabbit_global_counters:overview()),
    {node(), lists:sum([maps:get(messages_dead_lettered_expired_total, Counters, 0) || Counters <- Groups])}.

-spec expired_everywhere() -> quorate_probe:json().
expired_everywhere() ->
    maps:from_list(quorate_probe:on_all(quorate_node, expired, [])).
