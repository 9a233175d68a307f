%% A connection on which the agent works on one queue, as its RabbitMQ user.
%%
%% It stands where a client connection would, but is not one: the fence neither refuses nor closes it, so an agent can
%% come back after a crash without any client being let in. Each packet starts with a letter that says what it is. One
%% that starts with a brace is JSON, as the first reply and every failure are.
-module(quorate_session).

-export([run/3, require/3, listen/1, send/2, evict/1, explain/1]).

-export_type([session/0]).

-type session() :: #{socket := gen_tcp:socket(), user := tuple(), queue := tuple(), request := quorate_probe:json()}.

%% Serve must return soon after its process gets the message `evict'.
-spec run(gen_tcp:socket(), quorate_probe:json(), fun((session()) -> ok)) -> ok.
run(Socket, #{<<"vhost">> := Vhost, <<"queue">> := Name, <<"key">> := Key} = Request, Serve) ->
    User = quorate_probe:login(Request),
    quorate_probe:require_vhost(Vhost),
    pg_local:join({quorate, Key}, self()),
    pg_local:sync(),
    try
        ok = rabbit_access_control:check_vhost_access(User, Vhost, {socket, Socket}, #{}),
        Serve(#{socket => Socket, user => User, queue => rabbit_misc:r(Vhost, queue, Name), request => Request})
    catch
        Class:Reason:Stack ->
            quorate_probe:require_vhost(Vhost),
            fail(Class, Reason, Stack)
    end.

-spec fail(atom(), term(), list()) -> no_return().
fail(throw, {quorate, _, _} = Failure, _) ->
    throw(Failure);
fail(exit, {amqp_error, Name, _, _} = Error, _) when Name =:= access_refused; Name =:= precondition_failed ->
    quorate_probe:fail(refused, "~ts", [explain(Error)]);
fail(exit, {amqp_error, _, _, _} = Error, _) ->
    quorate_probe:fail(unavailable, "~ts", [explain(Error)]);
%% The rest of a reason could hold a message.
fail(Class, Reason, Stack) ->
    erlang:raise(Class, tag(Reason), Stack).

tag(Reason) when is_atom(Reason) -> Reason;
tag(Reason) when tuple_size(Reason) > 0 -> tag(element(1, Reason));
tag(_) -> failed.

%% In the words that a client would get.
-spec explain(tuple()) -> binary().
explain({amqp_error, Name, Explanation, _}) ->
    {_, Code, Text} = rabbit_framing_amqp_0_9_1:lookup_amqp_exception(Name),
    Words = string:slice(quorate_json:text(Explanation), 0, 500),
    iolist_to_binary(["the broker answered ", integer_to_list(Code), " ", Text, " - ", Words]).

-spec require(read | write, tuple(), session()) -> ok.
require(Permission, Resource, #{user := User}) ->
    ok = rabbit_access_control:check_resource_access(User, Resource, Permission, #{}).

%% Has the next packet, or the socket's end, arrive as a message.
-spec listen(session()) -> ok.
listen(#{socket := Socket}) ->
    note_loss(Socket, inet:setopts(Socket, [{active, once}])).

-spec send(session(), iodata()) -> ok.
send(#{socket := Socket}, Packet) ->
    note_loss(Socket, gen_tcp:send(Socket, Packet)).

note_loss(_, ok) -> ok;
note_loss(Socket, {error, _}) -> self() ! {tcp_closed, Socket}, ok.

%% Ends every session opened under this key on any node, and waits until they are gone.
-spec evict(binary()) -> ok.
evict(Key) ->
    Members = erpc:multicall(mnesia:system_info(running_db_nodes), pg_local, get_members, [{quorate, Key}], 15000),
    Pids = lists:flatmap(fun({ok, Found}) -> Found;
                            (_) -> quorate_probe:fail(unavailable, "a node does not answer")
                         end, Members),
    Monitors = [begin Pid ! evict, {Pid, monitor(process, Pid)} end || Pid <- Pids],
    lists:foreach(fun await_eviction/1, Monitors).

await_eviction({Pid, Monitor}) ->
    receive
        {'DOWN', Monitor, process, _, _} -> ok
    after 20000 ->
        exit(Pid, kill),
        quorate_probe:fail(unavailable, "the previous channel is slow to close")
    end.
