%% Forces to disk what the broker would save only later.
-module(quorate_disk).

-export([sync/0, sync_local/0]).

%% On every running node. It fails if one of them does.
-spec sync() -> ok.
sync() ->
    _ = quorate_probe:on_all(quorate_disk, sync_local, []),
    ok.

%% Mnesia syncs a commit only on the node that made it. Ra saves a new member's name half a second later, and a quorum
%% queue whose names are lost never has a leader again, whatever it has confirmed.
-spec sync_local() -> ok.
sync_local() ->
    ok = mnesia:sync_log(),
    case ra_system:fetch(quorum_queues) of
        #{names := #{directory_rev := Names}} -> ok = dets:sync(Names);
        %% The node is booting, and has no new member yet.
        undefined -> ok
    end.
