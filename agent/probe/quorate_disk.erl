%% Forces to disk what the broker would save only later.
-module(quorate_disk).

-export([sync/0]).

%% Mnesia commits without syncing its log.
-spec sync() -> ok.
sync() ->
    _ = erpc:multicall(mnesia:system_info(running_db_nodes), mnesia, sync_log, [], 15000),
    ok.
