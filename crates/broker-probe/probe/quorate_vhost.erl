%% A virtual host's default queue type.
-module(quorate_vhost).

-export([set_default_queue_type/1, type_name/1]).

%% Changes that one key, which the HTTP API cannot do. An empty type removes it.
-spec set_default_queue_type(quorate_probe:json()) -> quorate_probe:json().
set_default_queue_type(#{<<"vhost">> := Vhost, <<"type">> := Type}) ->
    _ = [rabbit_amqqueue:update(amqqueue:get_name(Queue), fun as_classic/1)
         || Queue <- rabbit_amqqueue:list(Vhost), as_classic(Queue) =/= Queue],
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

%% While the default is the text "undefined", the broker adds that text to each declaration, and new queues keep it.
%% Under any other default their redeclaration would be refused, so they get the name of the type that they have.
as_classic(Queue) ->
    Arguments = amqqueue:get_arguments(Queue),
    case rabbit_misc:table_lookup(Arguments, <<"x-queue-type">>) of
        {longstr, <<"undefined">>} ->
            Classic = rabbit_misc:set_table_value(Arguments, <<"x-queue-type">>, longstr, <<"classic">>),
            amqqueue:set_arguments(Queue, Classic);
        _ ->
            Queue
    end.

%% A default as clients name it. Empty for none.
-spec type_name(atom() | binary()) -> binary().
type_name(Type) ->
    case quorate_json:text(Type) of
        <<"undefined">> -> <<>>;
        <<"rabbit_classic_queue">> -> <<"classic">>;
        <<"rabbit_quorum_queue">> -> <<"quorum">>;
        <<"rabbit_stream_queue">> -> <<"stream">>;
        Name -> Name
    end.
