%% The agent's way into its node: a loopback listener that serves one request a connection.
%%
%% Requests and replies are JSON, so names reach the broker as data. The listener lives as long as the agent's
%% `attach' connection, and only the caller of start/0 learns its secret.
-module(quorate_probe).

-export([start/0, on/4, on_all/3, parallel/3, reply/2, fail/2, fail/3, login/1, require_vhost/1]).

-export_type([json/0]).

-type json() :: map().

-spec start() -> string().
start() ->
    Caller = self(),
    Secret = binary:encode_hex(crypto:strong_rand_bytes(32)),
    Listener = spawn(fun() -> listen(Caller, Secret) end),
    receive
        {Listener, Port} -> lists:flatten(io_lib:format("quorate-probe ~b ~s", [Port, Secret]))
    after 5000 -> error(could_not_listen)
    end.

listen(Caller, Secret) ->
    %% Output must not go to the CLI process, which is about to exit.
    group_leader(whereis(init), self()),
    quorate_ledger:create(),
    Options = [binary, {ip, {127, 0, 0, 1}}, {packet, 4}, {packet_size, 128}, {active, false}, {nodelay, true},
               {backlog, 1024}, {send_timeout, 600000}, {send_timeout_close, true}],
    {ok, Socket} = gen_tcp:listen(0, Options),
    {ok, Port} = inet:port(Socket),
    Owner = self(),
    Caller ! {Owner, Port},
    spawn(fun() -> accept(Socket, Secret, Owner) end),
    receive
        {attached, Connection} ->
            Monitor = monitor(process, Connection),
            receive {'DOWN', Monitor, process, _, _} -> ok end
    after 30000 -> ok
    end.

accept(Listener, Secret, Owner) ->
    case gen_tcp:accept(Listener) of
        {ok, Socket} ->
            spawn(fun() -> accept(Listener, Secret, Owner) end),
            serve(Socket, Secret, Owner);
        {error, closed} ->
            ok;
        {error, _} ->
            timer:sleep(100),
            accept(Listener, Secret, Owner)
    end.

%% Nothing may crash here: the broker would log the request, and with it the password.
serve(Socket, Secret, Owner) ->
    try
        {ok, Offered} = gen_tcp:recv(Socket, 0, 10000),
        true = crypto:hash(sha256, Offered) =:= crypto:hash(sha256, Secret),
        ok = inet:setopts(Socket, [{packet_size, 268435456}]),
        {ok, Packet} = gen_tcp:recv(Socket, 0, 10000),
        {ok, #{<<"op">> := Op} = Request} = thoas:decode(Packet),
        rabbit:is_running() orelse fail(unavailable, "RabbitMQ is not running on ~ts", [node()]),
        handle(Op, Request, Socket, Owner)
    catch
        throw:{quorate, Kind, Text} ->
            send(Socket, #{error => #{kind => Kind, text => Text}});
        Class:Reason:Stack ->
            Where = [{Module, Function} || {Module, Function, _, _} <- lists:sublist(Stack, 2)],
            Text = format("the broker answered ~w:~0P in ~w", [Class, Reason, 12, Where]),
            send(Socket, #{error => #{kind => unavailable, text => Text}})
    end.

handle(<<"attach">>, _, Socket, Owner) ->
    Owner ! {attached, self()},
    reply(Socket, #{node => node()}),
    gen_tcp:recv(Socket, 0);
handle(<<"channel">>, Request, Socket, _) ->
    quorate_session:run(Socket, Request, fun quorate_channel:serve/1);
handle(<<"browse">>, Request, Socket, _) ->
    quorate_session:run(Socket, Request, fun quorate_browse:serve/1);
handle(<<"consume">>, Request, Socket, _) ->
    quorate_session:run(Socket, Request, fun quorate_consume:serve/1);
handle(<<"publish">>, Request, Socket, _) ->
    quorate_session:run(Socket, Request, fun quorate_publish:serve/1);
handle(Op, Request, Socket, _) ->
    reply(Socket, answer(Op, Request)).

answer(<<"health">>, Request) -> quorate_node:health(Request);
answer(<<"expired">>, _) -> quorate_node:expired_everywhere();
answer(<<"one_cluster">>, _) -> quorate_members:require_one_cluster(), #{};
answer(<<"inventory">>, Request) -> quorate_inventory:take(Request);
answer(<<"take_over">>, Request) -> quorate_queue:take_over(Request);
answer(<<"audit">>, Request) -> quorate_audit:read(Request);
answer(<<"label">>, Request) -> quorate_label:write(Request);
answer(<<"remove_orphans">>, Request) -> quorate_members:remove_orphans(Request);
answer(<<"may_be_plugged">>, Request) -> quorate_head:may_have(Request);
answer(<<"restore_ring">>, Request) -> quorate_queue:restore_ring(Request);
answer(<<"forget">>, Request) -> quorate_disk:sync(), quorate_ledger:forget(Request);
answer(<<"refuse">>, Request) -> quorate_fence:refuse(Request);
answer(<<"close">>, Request) -> quorate_fence:close(Request);
answer(<<"lift">>, Request) -> quorate_fence:lift(Request);
answer(<<"default_queue_type">>, #{<<"vhost">> := Vhost} = Request) ->
    require_vhost(Vhost),
    quorate_vhost:set_default_queue_type(Request).

-spec require_vhost(binary()) -> true.
require_vhost(Vhost) ->
    rabbit_vhost:exists(Vhost) orelse fail(not_found, "the virtual host was deleted").

-spec reply(gen_tcp:socket(), json()) -> ok.
reply(Socket, Value) ->
    send(Socket, #{ok => Value}).

send(Socket, Value) ->
    _ = gen_tcp:send(Socket, thoas:encode_to_iodata(Value)),
    ok.

-spec fail(atom(), string()) -> no_return().
fail(Kind, Text) ->
    fail(Kind, Text, []).

-spec fail(atom(), string(), [term()]) -> no_return().
fail(Kind, Format, Arguments) ->
    throw({quorate, Kind, format(Format, Arguments)}).

format(Format, Arguments) ->
    unicode:characters_to_binary(io_lib:format(Format, Arguments)).

%% The broker's own user record for the agent's credentials.
-spec login(json()) -> tuple().
login(#{<<"username">> := Name, <<"password">> := Password}) ->
    case rabbit_access_control:check_user_pass_login(Name, Password) of
        {ok, User} -> User;
        _ -> fail(login, "RabbitMQ refused the agent's login as '~ts': "
                         "check the agent's QUORATE_USERNAME and QUORATE_PASSWORD", [Name])
    end.

%% Calls a probe module on another node, first sending it the code unless its own agent is of this version.
-spec on(node(), module(), atom(), [term()]) -> term().
on(Node, Module, Function, Arguments) ->
    case Node =:= node() orelse erpc:call(Node, erlang, module_loaded, [Module], 15000) of
        true ->
            ok;
        false ->
            {ok, Modules} = application:get_env(quorate, quorate_probe),
            %% It fails if others have sent them meanwhile.
            _ = erpc:call(Node, code, atomic_load, [Modules], 15000),
            ok
    end,
    erpc:call(Node, Module, Function, Arguments, 60000).

%% The answers of all running nodes. It fails if one of them does.
-spec on_all(module(), atom(), [term()]) -> [term()].
on_all(Module, Function, Arguments) ->
    Nodes = mnesia:system_info(running_db_nodes),
    Answers = parallel(fun(Node) -> on(Node, Module, Function, Arguments) end, Nodes, 80000),
    [case Answer of
         {ok, Value} -> Value;
         {error, Why} -> fail(unavailable, "~ts did not answer: ~0P", [Node, Why, 10])
     end || {Node, Answer} <- lists:zip(Nodes, Answers)].

%% Maps in one process an item, so that one slow or failing item cannot hold up the rest.
-spec parallel(fun((Item) -> Value), [Item], pos_integer()) -> [{ok, Value} | {error, term()}].
parallel(Fun, Items, Timeout) ->
    Deadline = erlang:monotonic_time(millisecond) + Timeout,
    Run = fun(Item) -> try {ok, Fun(Item)} catch _:Why -> {error, Why} end end,
    Workers = [spawn_monitor(erlang, apply, [fun finish/2, [Run, Item]]) || Item <- Items],
    Answers = collect(maps:from_list(Workers), Deadline, #{}),
    [maps:get(Pid, Answers, {error, timeout}) || {Pid, _} <- Workers].

-spec finish(fun((term()) -> term()), term()) -> no_return().
finish(Run, Item) ->
    exit({answer, Run(Item)}).

collect(Workers, _, Answers) when map_size(Workers) =:= 0 ->
    Answers;
collect(Workers, Deadline, Answers) ->
    receive
        {'DOWN', _, process, Pid, {answer, Answer}} when is_map_key(Pid, Workers) ->
            collect(maps:remove(Pid, Workers), Deadline, Answers#{Pid => Answer})
    after max(0, Deadline - erlang:monotonic_time(millisecond)) ->
        maps:foreach(fun(Pid, Monitor) -> demonitor(Monitor, [flush]), exit(Pid, kill) end, Workers),
        Answers
    end.
