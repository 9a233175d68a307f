%% Reads a mirrored queue without taking anything from it, as the broker does to synchronise a mirror.
%%
%% Consuming would have every mirror load and give up each message too, which costs more than the whole refill.
-module(quorate_browse).

-export([serve/2]).

%% Sends the queue's messages as deliveries, and then a basic.cancel-ok. It sends none from a queue that cannot be read
%% this way. A failure on the way only closes the socket.
-spec serve(gen_tcp:socket(), quorate_probe:json()) -> ok.
serve(Socket, #{<<"vhost">> := Vhost, <<"queue">> := Name, <<"key">> := Key} = Request) ->
    {user, Username, Tags, _} = User = quorate_probe:login(Request),
    Resource = rabbit_misc:r(Vhost, queue, Name),
    ok = rabbit_access_control:check_resource_access(User, Resource, read, #{}),
    {ok, Queue} = rabbit_amqqueue:lookup(Resource),
    Leader = amqqueue:get_pid(Queue),
    %% Another node might lack this module, and the queue would crash on the call.
    node(Leader) =:= node() orelse quorate_probe:fail(unavailable, "the queue's leader has moved"),
    quorate_channel:enlist(Key),
    monitor(process, Leader),
    Reader = self(),
    rabbit_amqqueue:run_backing_queue(Leader, rabbit_mirror_queue_master,
                                      fun(Module, State) -> walk(Reader, Module, State) end),
    quorate_probe:reply(Socket, #{username => Username, impersonator => lists:member(impersonator, Tags)}),
    _ = inet:setopts(Socket, [{packet, raw}]),
    try relay(Socket, Leader) catch _:_ -> ok end.

relay(Socket, Leader) ->
    receive
        {messages, Ticket, Messages} ->
            Leader ! {Ticket, more},
            ok = gen_tcp:send(Socket, lists:foldl(fun(Message, Later) -> [frames(Message) | Later] end, [], Messages)),
            relay(Socket, Leader);
        finished ->
            ok = gen_tcp:send(Socket, quorate_channel:frames({'basic.cancel_ok', <<>>}, none));
        {'DOWN', _, process, Leader, _} ->
            ok;
        evict ->
            ok
    after 60000 ->
        ok
    end.

%% 3.12 stores the first form, and 3.13 the second.
frames({basic_message, {resource, _, _, Exchange}, [Key | _], Content, _, _}) ->
    delivery(Exchange, Key, Content);
frames(Message) ->
    delivery(mc:exchange(Message), hd(mc:routing_keys(Message)), mc:protocol_state(mc:convert(mc_amqpl, Message))).

delivery(Exchange, Key, Content) ->
    quorate_channel:frames({'basic.deliver', <<>>, 0, false, Exchange, Key}, Content).

%% Runs inside the queue's process, which does nothing else meanwhile. So it only hands messages on, newest first in
%% batches of about 256 KiB, and stops as soon as the reader is gone.
walk(Reader, Module, State) ->
    case catch quorate_backlog:can_fold(State) of
        true -> fold(Reader, Module, State);
        _ -> Reader ! finished, State
    end.

fold(Reader, Module, State) ->
    Step = fun(Message, {message_properties, _, _, Size}, _, {Batch, Bytes}) when Bytes < 262144 ->
                   {cont, {[Message | Batch], Bytes + Size + 512}};
              (Message, {message_properties, _, _, Size}, _, {Batch, _}) ->
                   case hand_over(Reader, Batch) of
                       true -> {cont, {[Message], Size}};
                       false -> {stop, {[], 0}}
                   end
           end,
    {{Rest, _}, Walked} = Module:fold(Step, {[], 0}, State),
    _ = hand_over(Reader, Rest) andalso (Reader ! finished),
    Walked.

hand_over(Reader, Messages) ->
    Ticket = monitor(process, Reader),
    Reader ! {messages, Ticket, Messages},
    receive
        {Ticket, more} -> demonitor(Ticket, [flush]);
        {'DOWN', Ticket, process, _, _} -> false
    end.
