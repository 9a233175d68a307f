%% Does to one queue what a client would do on a channel. The agent sends JSON, and each request has one reply.
-module(quorate_channel).

-export([serve/1]).

-record(state, {session :: quorate_session:session(),
                client :: quorate_client:client(),
                %% The id of each record that was fetched, by its tag.
                fetched = #{} :: #{pos_integer() => term()}}).

-spec serve(quorate_session:session()) -> ok.
serve(#{socket := Socket} = Session) ->
    quorate_probe:reply(Socket, #{}),
    quorate_session:listen(Session),
    loop(#state{session = Session, client = rabbit_queue_type:init()}).

loop(#state{session = Session, client = Client} = State) ->
    receive
        {tcp, _, <<"C">>} ->
            quorate_client:await_commands(Client),
            quorate_session:send(Session, <<"C">>);
        {tcp, _, Packet} ->
            {ok, #{<<"op">> := Op} = Request} = thoas:decode(Packet),
            answer(Op, Request, State);
        {tcp_closed, _} -> quorate_client:await_commands(Client);
        {tcp_error, _, _} -> quorate_client:await_commands(Client);
        evict -> quorate_client:await_commands(Client);
        Other -> loop(State#state{client = element(2, quorate_client:handle(Other, Client))})
    end.

%% These two end the session, since only that gives a quorum queue its messages back.
answer(<<"unplug">>, #{<<"header">> := Header}, #state{session = Session}) ->
    quorate_head:remove_if(Session, Header),
    quorate_session:send(Session, <<"E">>);
answer(<<"mark_redelivered">>, #{<<"messages">> := Count}, #state{session = Session}) ->
    quorate_head:mark_redelivered(Session, Count),
    quorate_session:send(Session, <<"E">>);
answer(<<"get">>, #{<<"max_bytes">> := Limit}, State) ->
    fetch(Limit, State);
answer(<<"requeue">>, #{<<"tag">> := Tag}, State) ->
    #state{session = #{queue := Name}, client = Client, fetched = Ids} = State,
    Returned = quorate_client:settle(Name, requeue, integer_to_binary(Tag), [map_get(Tag, Ids)], Client),
    reply(<<"E">>, State#state{client = Returned});
answer(Op, Request, #state{session = Session} = State) ->
    quorate_define:change(Op, Request, Session),
    reply(<<"E">>, State).

%% As basic.get does. A body above the limit is no record, and is left out.
fetch(Limit, #state{session = #{queue := Name} = Session, client = Client, fetched = Ids} = State) ->
    quorate_session:require(read, Name, Session),
    Tag = map_size(Ids) + 1,
    case rabbit_queue_type:dequeue(quorate_client:lookup(Name), false, none, integer_to_binary(Tag), Client) of
        {ok, _, {_, _, Id, _, Message}, Next} ->
            Body = [quorate_message:body(Message) || quorate_message:body_size(Message) =< Limit],
            reply([<<"R", Tag:64>> | Body], State#state{client = Next, fetched = Ids#{Tag => Id}});
        {empty, Next} ->
            reply(<<"E">>, State#state{client = Next});
        _ ->
            quorate_probe:fail(unavailable, "the temporary queue does not answer")
    end.

reply(Packet, #state{session = Session} = State) ->
    quorate_session:send(Session, Packet),
    quorate_session:listen(Session),
    loop(State).
