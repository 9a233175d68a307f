%% Tells a queue from another of the same name.
%%
%% A label is kept among the options of the queue's record, which no client or tool shows. It follows the queue
%% through failovers and restarts, and is deleted with it.
-module(quorate_label).

-export([write/1, read/1]).

%% Labels queues in one transaction, and returns once they and their bindings are durable on every running node.
-spec write(quorate_probe:json()) -> quorate_probe:json().
write(#{<<"labels">> := Labels}) ->
    {atomic, _} = mnesia:sync_transaction(fun() -> lists:map(fun write_one/1, Labels) end),
    quorate_disk:sync(),
    quorate_members:require_one_cluster(),
    _ = [quorate_ledger:start(Label) || #{<<"label">> := Label, <<"counted">> := true} <- Labels],
    #{}.

write_one(#{<<"vhost">> := Vhost, <<"queue">> := Name, <<"label">> := Label}) ->
    Write = fun(Queue) -> amqqueue:set_options(Queue, (amqqueue:get_options(Queue))#{quorate => Label}) end,
    rabbit_db_queue:update_in_mnesia_tx(rabbit_misc:r(Vhost, queue, Name), Write).

-spec read(tuple()) -> binary().
read(Queue) ->
    maps:get(quorate, amqqueue:get_options(Queue), <<>>).
