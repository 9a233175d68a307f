%% Remembers, inside the broker, how far a session got. It outlives the agent, and gives an exact position where a
%% queue's depth cannot, because messages expire or arrive. It is lost with the node.
-module(quorate_ledger).

-export([create/0, start/1, open/2, close/2, read/2, fetch/1, forget/1]).

-export_type([entry/0]).

-opaque entry() :: none | {binary(), non_neg_integer(), term()}.

%% Every version of the probe shares it. The loader would add a version to the bare atom, which names this module.
table() ->
    list_to_atom("quorate_ledger").

%% The table has an owner of its own, since the listener ends with the agent.
-spec create() -> ok.
create() ->
    Caller = self(),
    {Owner, Monitor} = spawn_monitor(fun() -> own(Caller) end),
    receive
        {Owner, created} -> demonitor(Monitor, [flush]), ok;
        {'DOWN', Monitor, process, _, _} -> ok
    end.

own(Caller) ->
    case ets:whereis(table()) of
        undefined ->
            _ = ets:new(table(), [named_table, public]),
            Caller ! {self(), created},
            timer:sleep(infinity);
        _ ->
            ok
    end.

%% Says that nothing has been counted yet, which a missing entry cannot.
-spec start(binary()) -> ok.
start(Name) ->
    close({Name, 0, any}, 0).

%% Leader is the process whose acknowledgements are counted, or `any' for a count of confirms.
-spec open(quorate_probe:json(), term()) -> entry().
open(#{<<"ledger">> := #{<<"name">> := Name, <<"start">> := Start}}, Leader) ->
    Entry = {Name, Start, Leader},
    store(Entry, 0, false),
    Entry;
open(_, _) ->
    none.

-spec close(entry(), non_neg_integer()) -> ok.
close(none, _) -> ok;
close(Entry, Count) -> store(Entry, Count, true).

store({Name, Start, Leader}, Count, Exact) ->
    true = ets:insert(table(), {Name, Start + Count, Exact, Leader}),
    ok.

%% A replica that took over may lack the last acknowledgements, so a count of them holds only under the same leader.
-spec read(binary() | null, term()) -> quorate_probe:json() | null.
read(Name, Leader) ->
    case ets:lookup(table(), Name) of
        [{_, Position, Exact, Then}] when Then =:= any; Then =:= Leader -> #{position => Position, exact => Exact};
        _ -> null
    end.

%% Takes the entry from another node, if an earlier try ran there.
-spec fetch(binary()) -> ok.
fetch(Name) ->
    Others = mnesia:system_info(running_db_nodes) -- [node()],
    Found = [Entry || {ok, [Entry]} <- erpc:multicall(Others, ets, take, [table(), Name], 15000)],
    Progress = fun({_, Position, Exact, _} = Entry) -> {Position, not Exact, Entry} end,
    _ = Found =:= [] orelse
        ets:insert(table(), element(3, lists:max(lists:map(Progress, Found ++ ets:lookup(table(), Name))))),
    ok.

-spec forget(quorate_probe:json()) -> quorate_probe:json().
forget(_) ->
    true = ets:delete_all_objects(table()),
    #{}.
