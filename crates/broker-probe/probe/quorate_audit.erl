%% Reads queues again on every node, once all that is known about them is on disk.
-module(quorate_audit).

-export([read/1, local_views/2]).

%% A binding counts only if every node routes by it, and the fence only if no node saw it lifted.
-spec read(quorate_probe:json()) -> quorate_probe:json().
read(#{<<"vhost">> := Vhost, <<"queues">> := Requests}) ->
    quorate_probe:require_vhost(Vhost),
    quorate_members:require_one_cluster(),
    quorate_disk:sync(),
    Names = [Name || #{<<"queue">> := Name} <- Requests],
    [{Fenced, First} | Others] = quorate_probe:on_all(quorate_audit, local_views, [Vhost, Names]),
    AllFenced = Fenced andalso not lists:keymember(false, 1, Others),
    Views = lists:foldl(fun({_, Next}, Agreed) -> lists:zipwith(fun agree/2, Agreed, Next) end, First, Others),
    Observe = fun({Request, {_, Bindings}}) ->
                      (quorate_queue:observe(Request#{<<"members">> => true}))#{
                        bindings => [quorate_json:binding(Binding) || Binding <- Bindings], fenced => AllFenced}
              end,
    #{queues => [case Answer of
                     {ok, Seen} -> Seen;
                     {error, {quorate, _, _} = Failure} -> throw(Failure);
                     {error, _} -> quorate_probe:fail(unavailable, "a queue does not answer")
                 end || Answer <- quorate_probe:parallel(Observe, lists:zip(Requests, Views), 40000)]}.

agree({Identity, Bindings}, {Identity, Others}) -> {Identity, ordsets:intersection(Bindings, Others)};
agree(_, _) -> quorate_probe:fail(unavailable, "the nodes disagree about a queue: restart them in turn").

-spec local_views(binary(), [binary()]) -> {boolean(), [{term(), [tuple()]}]}.
local_views(Vhost, Names) ->
    rabbit_node_monitor:partitions() =:= [] orelse error(partitioned),
    quorate_members:revive_vhost(Vhost),
    {quorate_fence:holds(Vhost), [view(rabbit_misc:r(Vhost, queue, Name)) || Name <- Names]}.

view(Name) ->
    {[{amqqueue:get_type(Queue), quorate_label:read(Queue)} || Queue <- ets:lookup(rabbit_queue, Name)],
     lists:usort([Binding || Binding <- quorate_queue:bindings(Name), ets:member(rabbit_route, Binding)])}.
