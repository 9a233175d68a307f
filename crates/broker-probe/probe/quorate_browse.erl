%% Reads a mirrored queue without taking anything from it, as the broker does to synchronise a mirror.
%%
%% Consuming would have every mirror load and give up each message too, which costs more than the whole refill.
-module(quorate_browse).

-export([serve/1]).

%% Sends the queue's messages (M), and then their end (E). It sends none from a queue that cannot be read this way.
-spec serve(quorate_session:session()) -> ok.
serve(#{socket := Socket, queue := Name} = Session) ->
    quorate_session:require(read, Name, Session),
    Leader = amqqueue:get_pid(quorate_client:lookup(Name)),
    %% Another node might lack this module, and the queue would crash on the call.
    node(Leader) =:= node() orelse quorate_probe:fail(unavailable, "the queue's leader has moved"),
    monitor(process, Leader),
    Reader = self(),
    rabbit_amqqueue:run_backing_queue(Leader, rabbit_mirror_queue_master,
                                      fun(Module, State) -> walk(Reader, Module, State) end),
    quorate_probe:reply(Socket, #{}),
    relay(Session, Leader).

relay(Session, Leader) ->
    receive
        {messages, Ticket, Messages} ->
            Leader ! {Ticket, more},
            quorate_pieces:send(Session, lists:reverse(Messages)),
            relay(Session, Leader);
        finished -> quorate_session:send(Session, <<"E">>);
        {'DOWN', _, process, Leader, _} -> quorate_probe:fail(unavailable, "the queue lost its leader");
        {tcp_closed, _} -> ok;
        evict -> ok
    after 60000 ->
        quorate_probe:fail(unavailable, "the queue does not answer")
    end.

%% Runs inside the queue's process, which does nothing else meanwhile. So it only hands messages on, newest first in
%% batches of about 256 KiB, and stops as soon as the reader is gone.
walk(Reader, Module, State) ->
    case catch quorate_backlog:can_fold(State) of
        true -> fold(Reader, Module, State);
        _ -> Reader ! finished, State
    end.

fold(Reader, Module, State) ->
    Step = fun(Message, {message_properties, _, _, Size} = Properties, _, {Batch, Bytes}) ->
                   Entry = {Message, quorate_deadline:from_properties(Properties)},
                   case Bytes < 262144 orelse {sent, hand_over(Reader, Batch)} of
                       true -> {cont, {[Entry | Batch], Bytes + Size + 256}};
                       {sent, true} -> {cont, {[Entry], Size}};
                       {sent, false} -> {stop, {[], 0}}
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
