%% Carries one AMQP channel between the agent's socket and one of the broker's own channel processes.
%%
%% It stands where a client connection would, but is not one: the fence neither refuses nor closes it, so an agent can
%% come back after a crash without any client being let in. Permissions are checked by the channel as usual.
-module(quorate_channel).

-export([serve/2, enlist/1, evict/1, frames/2]).

-record(state, {socket :: gen_tcp:socket(),
                channel :: pid(),
                assembler :: term(),
                input = <<>> :: binary(),
                output = [] :: iodata(),
                output_size = 0 :: non_neg_integer(),
                alarms :: [atom()],
                paused = false :: boolean(),
                closing = false :: boolean(),
                %% The classic queue that has delivered to the channel, if one has.
                source = [] :: [pid()],
                %% The routing key of the next publish, if it is too long for the method.
                long_key = none :: none | binary(),
                published = 0 :: non_neg_integer(),
                acknowledged = 0 :: non_neg_integer(),
                %% False once the counts above may differ from what the queue applied.
                exact = true :: boolean()}).

-spec serve(gen_tcp:socket(), quorate_probe:json()) -> ok.
serve(Socket, #{<<"vhost">> := Vhost, <<"key">> := Key, <<"unrestricted">> := Unrestricted} = Request) ->
    {user, Name, Tags, Backends} = User = quorate_probe:login(Request),
    quorate_probe:require_vhost(Vhost),
    ok = rabbit_access_control:check_vhost_access(User, Vhost, {socket, Socket}, #{}),
    enlist(Key),
    process_flag(trap_exit, true),
    Channel = case Unrestricted of
                  %% Putting messages back where they were must not fail on rules that came after them.
                  true -> lift_size_limit(start_channel({user, Name, [impersonator | Tags], Backends}, Vhost));
                  false -> start_channel(User, Vhost)
              end,
    Ledger = quorate_ledger:open(Request),
    Alarms = rabbit_alarm:register(self(), {rabbit_reader, conserve_resources, []}),
    {ok, Assembler} = rabbit_command_assembler:init(protocol()),
    quorate_probe:reply(Socket, #{username => Name,
                                  impersonator => Unrestricted orelse lists:member(impersonator, Tags)}),
    _ = inet:setopts(Socket, [{packet, raw}, {buffer, 262144}, {active, once}]),
    case loop(#state{socket = Socket, channel = Channel, assembler = Assembler, alarms = Alarms}) of
        #state{exact = true, published = Published, acknowledged = Acknowledged} ->
            quorate_ledger:close(Ledger, Published + Acknowledged);
        _ ->
            ok
    end.

%% The calling process must end when it gets the message `evict'.
-spec enlist(binary()) -> ok.
enlist(Key) ->
    pg_local:join({quorate, Key}, self()),
    pg_local:sync().

%% Ends every channel opened under this key on any node, and waits until they are gone.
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

protocol() ->
    rabbit_framing_amqp_0_9_1.

start_channel(User, Vhost) ->
    Capabilities = [{<<"consumer_cancel_notify">>, bool, true}],
    {ok, _, {Channel, _}} = rabbit_channel_sup:start_link(
                              {direct, 1, self(), self(), <<"quorate-agent">>, protocol(), User, Vhost, Capabilities,
                               none, undefined}),
    monitor(process, Channel),
    rabbit_channel:do(Channel, {'channel.open', <<>>}),
    receive
        {send_command, {'channel.open_ok', _}} -> Channel
    after 15000 -> quorate_probe:fail(unavailable, "the broker did not open a channel")
    end.

%% Sets #ch.cfg#conf.max_message_size, which has this position in 3.12 and 3.13, to the protocol's own maximum.
lift_size_limit(Channel) ->
    Limit = quorate_node:max_message_size(),
    sys:replace_state(Channel, fun(Server) ->
                                       State = element(4, Server),
                                       Settings = element(2, State),
                                       Limit = element(17, Settings),
                                       setelement(4, Server, setelement(2, State, setelement(17, Settings, 536870912)))
                               end),
    Channel.

%% Output is written once the mailbox is empty or the batch is large.
loop(#state{output_size = Size} = State) when Size > 131072 ->
    loop(flush(State));
loop(#state{channel = Channel, output_size = Size} = State) ->
    receive
        {'DOWN', _, process, Channel, Reason} -> flush(State#state{exact = State#state.exact and (Reason =:= normal)});
        Message -> loop(handle(Message, State))
    after case Size of 0 -> infinity; _ -> 0 end ->
        loop(flush(State))
    end.

handle({send_command_and_notify, Queue, Channel, Method, Content}, State) ->
    rabbit_amqqueue:notify_sent(Queue, Channel),
    write(Method, Content, State#state{source = [Queue]});
handle({send_command, Method, Content}, State) ->
    write(Method, Content, State);
handle({send_command, Method}, State) ->
    write(Method, none, State);
handle({'$gen_call', From, flush}, State) ->
    gen_server:reply(From, ok),
    State;
handle({tcp, _, Data}, #state{closing = false, input = Input} = State) ->
    listen(continue(Input, Data, State));
handle({conserve_resources, Source, Conserve}, #state{alarms = Alarms, paused = Paused} = State) ->
    Changed = State#state{alarms = [Source || Conserve] ++ lists:delete(Source, Alarms)},
    case Paused of
        true -> listen(Changed);
        false -> Changed
    end;
handle({channel_exit, _, Reason}, State) ->
    {_, Close} = rabbit_binary_generator:map_exception(1, Reason, protocol()),
    write(Close, none, State);
handle({tcp_closed, _}, State) -> close(State);
handle({tcp_error, _, _}, State) -> close(State);
handle(evict, State) -> close(State);
handle(_, State) -> State.

%% Only the frame that two reads share is copied.
continue(<<>>, Data, State) ->
    read(Data, State);
continue(<<_:24, Size:32, Start/binary>> = Input, Data, State) when byte_size(Start) + byte_size(Data) > Size ->
    {End, Rest} = split_binary(Data, Size + 1 - byte_size(Start)),
    #state{input = <<>>} = Next = read(iolist_to_binary([Input, End]), State),
    read(Rest, Next);
continue(Input, Data, State) ->
    read(iolist_to_binary([Input, Data]), State).

%% A publisher waits out an alarm, as a client's would. Its window of unconfirmed messages is its only other brake.
listen(#state{alarms = [_ | _], published = Published} = State) when Published > 0 ->
    State#state{paused = true};
listen(#state{socket = Socket} = State) ->
    _ = inet:setopts(Socket, [{active, once}]),
    State#state{paused = false}.

read(<<1, 1:16, Size:32, 60:16, 255:16, Key:(Size - 4)/binary, 206, Rest/binary>>, State) ->
    read(Rest, State#state{long_key = binary:copy(Key)});
read(<<Type, 1:16, Size:32, Payload:Size/binary, 206, Rest/binary>>, #state{assembler = Assembler} = State) ->
    Frame = rabbit_command_assembler:analyze_frame(Type, Payload, protocol()),
    read(Rest, forward(rabbit_command_assembler:process(Frame, Assembler), State));
read(Rest, State) ->
    State#state{input = Rest}.

forward({ok, Assembler}, State) ->
    State#state{assembler = Assembler};
forward({ok, Method, Content, Assembler}, #state{long_key = Key} = State) when Key =/= none ->
    forward({ok, setelement(4, Method, Key), Content, Assembler}, State#state{long_key = none});
forward({ok, Method, Content, Assembler}, #state{channel = Channel, published = Published} = State) ->
    rabbit_channel:do(Channel, Method, Content),
    State#state{assembler = Assembler, published = Published + 1};
forward({ok, Method, Assembler}, #state{channel = Channel} = State) ->
    rabbit_channel:do(Channel, Method),
    case Method of
        {'basic.ack', Tag, true} -> State#state{assembler = Assembler, acknowledged = Tag};
        _ -> State#state{assembler = Assembler}
    end.

write(Method, Content, State) ->
    Failed = lists:member(element(1, Method), ['channel.close', 'connection.close', 'basic.nack', 'basic.return',
                                               'basic.cancel']),
    append(Method, Content, State#state{exact = State#state.exact and not Failed}).

append(_, _, #state{closing = true} = State) ->
    State;
append(Method, Content, #state{output = Output, output_size = Size} = State) ->
    Frames = frames(Method, Content),
    State#state{output = [Output | Frames], output_size = Size + iolist_size(Frames)}.

-spec frames(tuple(), tuple() | none) -> iolist().
frames(Method, none) ->
    rabbit_binary_generator:build_simple_method_frame(1, Method, protocol());
%% An MQTT topic can be too long for a routing key's field. It goes ahead, in a method of Quorate's own.
frames({'basic.deliver', _, _, _, _, Key} = Method, Content) when byte_size(Key) > 255 ->
    [<<1, 1:16, (byte_size(Key) + 4):32, 60:16, 255:16>>, Key, 206 | frames(setelement(6, Method, <<>>), Content)];
frames(Method, Content) ->
    try
        [frames(Method, none) | rabbit_binary_generator:build_simple_content_frames(1, Content, 131072, protocol())]
    catch
        _:_ -> frames({'channel.close', 406, <<"a message does not fit AMQP 0-9-1: consume it first">>, 0, 0}, none)
    end.

flush(#state{socket = Socket, output = Output} = State) ->
    _ = gen_tcp:send(Socket, Output),
    State#state{output = [], output_size = 0}.

%% Lets the queue apply all that was forwarded before the channel stops, so that the ledger is exact.
close(#state{closing = true} = State) ->
    State;
close(#state{channel = Channel, source = Source, exact = Exact} = State) ->
    Settled = Exact andalso try
                                rabbit_channel:flush(Channel),
                                take_leave(Channel, Source),
                                settle(Channel, 2000)
                            catch
                                _:_ -> false
                            end,
    rabbit_channel:shutdown(Channel),
    State#state{closing = true, exact = Settled, output = [], output_size = 0}.

%% A classic queue handles a channel's death before acknowledgements that came earlier, and would requeue their
%% messages. A channel prevents that with this call, but only while it has a consumer. It has to be made by the channel
%% itself, to follow the acknowledgements to another node. They go through a delegate process there, which a call by
%% gen_server2 would skip and overtake.
take_leave(_, []) ->
    ok;
take_leave(Channel, Queues) ->
    Leave = fun(Same) ->
                    {[_], []} = delegate:invoke(Queues, {gen_server, call, [{notify_down, self()}, infinity]}),
                    Same
            end,
    _ = sys:replace_state(Channel, Leave, 60000),
    ok.

settle(_, 0) ->
    false;
settle(Channel, Tries) ->
    case rabbit_channel:info(Channel, [messages_unconfirmed, pending_raft_commands]) of
        [{_, 0}, {_, 0}] -> true;
        _ -> timer:sleep(5), settle(Channel, Tries - 1)
    end.
