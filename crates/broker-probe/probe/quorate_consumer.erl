%% The calling process as a consumer of one queue. With no channel between, it gets each message as the queue holds it.
-module(quorate_consumer).

-export([tag/0, start/2, handle/2, with_deadlines/2, acknowledge/2, cancel/1, has_ended/1, leave/1]).

-export_type([consumer/0, delivery/0]).

-record(consumer, {queue :: tuple(),
                   username :: binary(),
                   prefetch :: pos_integer(),
                   client :: quorate_client:client(),
                   %% The id that a quorum queue gives its next delivery.
                   next = 0 :: non_neg_integer(),
                   ended = false :: boolean()}).

-opaque consumer() :: #consumer{}.
%% Its id, the message, and its header if a quorum queue delivered it.
-type delivery() :: {term(), quorate_message:message(), term()}.

-spec tag() -> binary().
tag() ->
    <<"amq.quorate">>.

-spec start(quorate_session:session(), pos_integer()) -> consumer().
start(#{queue := Name, user := {user, Username, _, _}} = Session, Prefetch) ->
    quorate_session:require(read, Name, Session),
    Queue = quorate_client:lookup(Name),
    Terms = #{no_ack => false, channel_pid => self(), limiter_pid => none, limiter_active => false,
              prefetch_count => Prefetch, consumer_tag => tag(), exclusive_consume => false, args => [],
              ok_msg => undefined, acting_user => Username},
    case rabbit_queue_type:consume(Queue, Terms, quorate_client:new(Queue)) of
        {ok, Client} -> #consumer{queue = Queue, username = Username, prefetch = Prefetch, client = Client};
        {error, exclusive_consume_unavailable} -> quorate_probe:fail(refused, "the queue has an exclusive consumer");
        _ -> quorate_probe:fail(unavailable, "the queue does not answer")
    end.

%% Takes any message that the process got, and returns the deliveries in it.
-spec handle(term(), consumer()) -> {[delivery()], consumer()}.
handle({'$gen_cast', {queue_event, _, {deliver, _, _, [{_, Leader, Id, _, Message}]}}}, Consumer) ->
    rabbit_amqqueue:notify_sent(Leader, self()),
    {[{Id, Message, none}], Consumer};
%% Ahead of the queue's client, which would drop the header and add x-delivery-count. A change of leader can lose
%% deliveries on their way, or repeat them.
handle({'$gen_cast', {queue_event, _, {_, {machine, {delivery, _, [{First, _} | _] = Delivered}}}}},
       #consumer{ended = false, next = Next} = Consumer) ->
    in_order(checked_out(Next, First - 1, Consumer) ++ Delivered, [], Consumer);
handle({'$gen_cast', {queue_event, _, {_, {machine, {delivery, _, _}}}}}, Consumer) ->
    {[], Consumer};
%% A classic queue sends this after its last delivery. A quorum queue has to be asked for those still on their way.
handle({'$gen_cast', {command, cancelled}}, #consumer{queue = Queue, next = Next, prefetch = Prefetch} = Consumer) ->
    Rest = case is_classic(Queue) of true -> []; false -> checked_out(Next, Next + Prefetch, Consumer) end,
    in_order(Rest, [], Consumer#consumer{ended = true});
%% A mirror that takes over would deliver again what was not acknowledged.
handle({{'DOWN', _}, _, process, _, _}, _) ->
    lost_leader();
handle(Other, #consumer{client = Client} = Consumer) ->
    {[], Consumer#consumer{client = element(2, quorate_client:handle(Other, Client))}}.

in_order([], Taken, Consumer) ->
    {lists:reverse(Taken), Consumer};
in_order([{Id, _} | Rest], Taken, #consumer{next = Next} = Consumer) when Id < Next ->
    in_order(Rest, Taken, Consumer);
in_order([{Id, {Header, Message}} | Rest], Taken, #consumer{next = Id} = Consumer) ->
    in_order(Rest, [{Id, Message, Header} | Taken], Consumer#consumer{next = Id + 1});
in_order(_, _, _) ->
    lost_leader().

checked_out(First, Last, _) when First > Last ->
    [];
checked_out(First, Last, #consumer{queue = Queue}) ->
    {ok, _, Leader} = ra:members(amqqueue:get_pid(quorate_client:lookup(amqqueue:get_name(Queue))), 15000),
    case ra:aux_command(Leader, {get_checked_out, {tag(), self()}, lists:seq(First, Last)}) of
        {ok, Delivered} -> lists:keysort(1, Delivered);
        {error, consumer_not_found} -> []
    end.

-spec lost_leader() -> no_return().
lost_leader() ->
    quorate_probe:fail(unavailable, "the queue lost its leader").

is_classic(Queue) ->
    amqqueue:get_type(Queue) =:= rabbit_classic_queue.

%% For deliveries that are not acknowledged yet. A classic queue is always asked, since a message keeps the deadline
%% that it got from a policy that has been removed.
-spec with_deadlines([delivery()], consumer()) -> [{quorate_message:message(), quorate_message:deadline()}].
with_deadlines([{_, _, none} | _] = Deliveries, #consumer{queue = Queue}) ->
    Leader = amqqueue:get_pid(Queue),
    {Ids, Messages, _} = lists:unzip3(Deliveries),
    try quorate_probe:on(node(Leader), quorate_backlog, deadlines, [Leader, Ids]) of
        Deadlines -> lists:zip(Messages, Deadlines)
    catch
        exit:_ -> lost_leader()
    end;
with_deadlines(Deliveries, _) ->
    [{Message, quorate_deadline:from_header(Header)} || {_, Message, Header} <- Deliveries].

-spec acknowledge([term()], consumer()) -> consumer().
acknowledge([], Consumer) ->
    Consumer;
acknowledge(Ids, #consumer{queue = Queue, client = Client} = Consumer) ->
    Consumer#consumer{client = quorate_client:settle(amqqueue:get_name(Queue), complete, tag(), Ids, Client)}.

%% Deliveries go on until it has ended.
-spec cancel(consumer()) -> consumer().
cancel(#consumer{queue = Queue, username = Username, client = Client} = Consumer) ->
    case rabbit_queue_type:cancel(Queue, tag(), cancelled, Username, Client) of
        {ok, Cancelled} -> Consumer#consumer{client = Cancelled};
        _ -> lost_leader()
    end.

-spec has_ended(consumer()) -> boolean().
has_ended(#consumer{ended = Ended}) ->
    Ended.

%% Returns once the queue has applied every acknowledgement. A quorum queue takes the rest back when the process ends.
%%
%% A classic queue handles a consumer's death before acknowledgements that came earlier, and would requeue their
%% messages. This call prevents that. Acknowledgements reach another node through a delegate process there, which a call
%% by gen_server2 would skip and overtake.
-spec leave(consumer()) -> ok.
leave(#consumer{queue = Queue, client = Client}) ->
    case is_classic(Queue) of
        true ->
            Call = {gen_server, call, [{notify_down, self()}, infinity]},
            case delegate:invoke([amqqueue:get_pid(Queue)], Call) of
                {[_], []} -> ok;
                _ -> lost_leader()
            end;
        false ->
            quorate_client:await_commands(Client)
    end.
