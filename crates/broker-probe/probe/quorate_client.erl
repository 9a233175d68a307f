%% The broker's own client of a queue, which a channel keeps too. It sends again what a new Raft leader lacks, and
%% waits for the confirm of each mirror.
-module(quorate_client).

-export([lookup/1, new/1, deliver/4, handle/2, settle/5, await_commands/1, has_containers/0]).

-export_type([client/0]).

-type client() :: tuple().

-spec lookup(tuple()) -> tuple().
lookup(Name) ->
    case rabbit_amqqueue:lookup(Name) of
        {ok, Queue} -> Queue;
        {error, not_found} -> gone()
    end.

-spec gone() -> no_return().
gone() ->
    quorate_probe:fail(unavailable, "the queue is gone: declare it again").

-spec new(tuple()) -> client().
new(Queue) ->
    rabbit_queue_type:new(Queue, rabbit_queue_type:init()).

%% Whether this is 3.13. The module is loaded once there is a client.
-spec has_containers() -> boolean().
has_containers() ->
    erlang:function_exported(rabbit_queue_type, deliver, 4).

%% A classic queue gives the message a new id, so its store never takes it for one that it has.
-spec deliver(tuple(), quorate_message:message(), pos_integer(), client()) -> {[tuple()], client()}.
deliver(Queue, Message, Number, Client) ->
    case has_containers() of
        true ->
            outcome(rabbit_queue_type:deliver([Queue], Message, #{correlation => Number, flow => flow}, Client));
        false ->
            outcome(rabbit_queue_type:deliver([Queue], {delivery, false, true, self(), Message, Number, flow}, Client))
    end.

-spec settle(tuple(), complete | requeue, binary(), [term()], client()) -> client().
settle(Name, How, Tag, Ids, Client) ->
    element(2, outcome(rabbit_queue_type:settle(Name, How, Tag, Ids, Client))).

%% Takes any message that the process got, and returns the actions that follow from it. Fails if the queue was deleted.
-spec handle(term(), client()) -> {[tuple()], client()}.
handle({'$gen_cast', {queue_event, Name, Event}}, Client) ->
    outcome(rabbit_queue_type:handle_event(Name, Event, Client));
handle({{'DOWN', Name}, _, process, Pid, Reason}, Client) ->
    credit_flow:peer_down(Pid),
    outcome(rabbit_queue_type:handle_event(Name, {down, Pid, Reason}, Client));
handle({bump_credit, Credit}, Client) ->
    credit_flow:handle_bump_msg(Credit),
    {[], Client};
handle(_, Client) ->
    {[], Client}.

outcome({ok, Client, Actions}) -> {Actions, Client};
outcome({eol, _}) -> gone();
outcome(_) -> quorate_probe:fail(unavailable, "the queue does not answer").

%% Returns once a quorum queue has applied what was sent to it.
-spec await_commands(client()) -> ok.
await_commands(Client) ->
    Count = fun(_, Context, Sum) -> Sum + maps:get(pending_raft_commands, rabbit_queue_type:state_info(Context), 0) end,
    case rabbit_queue_type:fold_state(Count, 0, Client) of
        0 ->
            ok;
        _ ->
            receive
                %% The client would return a late delivery, which could put it behind later messages.
                {'$gen_cast', {queue_event, _, {_, {machine, {delivery, _, _}}}}} -> await_commands(Client);
                Other -> await_commands(element(2, handle(Other, Client)))
            after 10000 ->
                quorate_probe:fail(unavailable, "the quorum queue has no leader")
            end
    end.
