%% A virtual host's default queue type.
-module(quorate_vhost).

-export([set_default_queue_type/1]).

%% Changes that one key, which the HTTP API cannot do. An empty type removes it.
-spec set_default_queue_type(quorate_probe:json()) -> quorate_probe:json().
set_default_queue_type(#{<<"vhost">> := Vhost, <<"type">> := Type}) ->
    Change = fun(Record) ->
                     Others = maps:remove(default_queue_type, vhost:get_metadata(Record)),
                     vhost:set_metadata(Record, case Type of
                                                    <<>> -> Others;
                                                    _ -> Others#{default_queue_type => Type}
                                                end)
             end,
    _ = rabbit_db_vhost:update(Vhost, Change),
    quorate_disk:sync(),
    #{}.
