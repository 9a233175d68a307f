%% Declares, binds and deletes through a channel's own code, so that permissions and arguments are checked as usual.
%%
%% The methods are never encoded, so they carry what AMQP cannot: an MQTT 5 subscription's options, or a long key.
-module(quorate_define).

-export([change/3]).

-spec change(binary(), quorate_probe:json(), quorate_session:session()) -> ok.
change(<<"declare">>, #{<<"durable">> := Durable, <<"auto_delete">> := AutoDelete, <<"arguments">> := Arguments},
       #{queue := {resource, _, _, Name}} = Session) ->
    declare({'queue.declare', 0, Name, false, Durable, false, AutoDelete, false, quorate_json:table(Arguments)},
            Session, 4);
change(<<"delete">>, #{<<"if_empty">> := IfEmpty}, #{queue := {resource, _, _, Name}} = Session) ->
    try
        call({'queue.delete', 0, Name, false, IfEmpty, false}, Session)
    catch
        exit:{amqp_error, precondition_failed, _, _} = Error -> fail(stale, Error)
    end;
change(<<"purge">>, _, #{queue := {resource, _, _, Name}} = Session) ->
    call({'queue.purge', 0, Name, false}, Session);
change(<<"bind">>, #{<<"bindings">> := Bindings}, #{queue := {resource, _, _, Name}} = Session) ->
    bind('queue.bind', Name, Bindings, Session);
%% It is transient, which spares the broker a sync of its metadata.
change(<<"bind_placeholder">>, #{<<"exchange">> := Name, <<"bindings">> := Bindings}, Session) ->
    call({'exchange.declare', 0, Name, <<"fanout">>, false, false, false, false, false, []}, Session),
    bind('exchange.bind', Name, Bindings, Session);
change(<<"delete_exchange">>, #{<<"exchange">> := Name}, Session) ->
    call({'exchange.delete', 0, Name, false, false}, Session).

bind(Method, Destination, Bindings, Session) ->
    Bind = fun(#{<<"source">> := Source, <<"routing_key">> := Key, <<"arguments">> := Arguments}) ->
                   call({Method, 0, Destination, Source, Key, false, quorate_json:table(Arguments)}, Session)
           end,
    lists:foreach(Bind, Bindings).

declare(Method, Session, Tries) ->
    try
        call(Method, Session)
    catch
        exit:{amqp_error, internal_error, _, _} = Error ->
            declare_again(Method, Session, Tries - 1, Error);
        %% Someone else has declared the name since it was deleted.
        exit:{amqp_error, precondition_failed, "inequivalent" ++ _, _} = Error ->
            fail(stale, Error);
        exit:{amqp_error, _, _, _} = Error ->
            exit(Error);
        _:Reason ->
            Error = rabbit_misc:amqp_error(internal_error, "~0P", [Reason, 12], none),
            declare_again(Method, Session, Tries - 1, Error)
    end.

%% An internal error passes when a node is starting or stopping, and lasts when another queue has the internal name.
declare_again(Method, #{request := Request} = Session, Tries, Error) ->
    rabbit_nodes:list_not_running() =:= [] orelse fail(unavailable, Error),
    Tries > 0 orelse fail(refused, Error),
    _ = quorate_members:remove_orphans(Request),
    receive evict -> fail(unavailable, Error) after 1000 -> declare(Method, Session, Tries) end.

call(Method, #{queue := {resource, Vhost, _, _}, user := User}) ->
    _ = rabbit_channel:handle_method(Method, self(), #{}, none, Vhost, User),
    ok.

-spec fail(atom(), tuple()) -> no_return().
fail(Kind, Error) ->
    quorate_probe:fail(Kind, "~ts", [quorate_session:explain(Error)]).
