%% Messages on the socket. Each is one or more pieces: a bit that marks its last, 31 bits of length, and those bytes.
-module(quorate_pieces).

-export([send/2, take/2]).

-record(batch, {pieces = [] :: iodata(),
                size = 0 :: non_neg_integer(),
                %% These three are of the messages that end in it.
                messages = 0 :: non_neg_integer(),
                body_bytes = 0 :: non_neg_integer(),
                deadline = none :: quorate_message:deadline()}).

%% In packets of about 256 KiB. Bodies are not copied.
-spec send(quorate_session:session(), [{quorate_message:message(), quorate_message:deadline()}]) -> ok.
send(Session, Messages) ->
    flush(Session, lists:foldl(fun(Message, Batch) -> add(Session, Message, Batch) end, #batch{}, Messages)).

add(Session, {Message, Deadline}, Before) ->
    Parts = quorate_message:encode(Message, Deadline),
    Pieces = case iolist_size(Parts) =< 131072 of
                 true -> [Parts];
                 false -> lists:flatmap(fun slices/1, Parts)
             end,
    #batch{messages = Messages, body_bytes = Bytes, deadline = Earliest} = Batch = append(Session, Pieces, Before),
    Batch#batch{messages = Messages + 1, body_bytes = Bytes + quorate_message:body_size(Message),
                deadline = min(Deadline, Earliest)}.

slices(<<Slice:131072/binary, Rest/binary>>) when Rest =/= <<>> -> [Slice | slices(Rest)];
slices(Last) -> [Last].

append(_, [], Batch) ->
    Batch;
append(Session, Pieces, #batch{size = Size} = Batch) when Size >= 262144 ->
    flush(Session, Batch),
    append(Session, Pieces, #batch{});
append(Session, [Piece | Rest], #batch{pieces = Earlier, size = Size} = Batch) ->
    Length = iolist_size(Piece),
    Prefix = <<(case Rest of [] -> 1; _ -> 0 end):1, Length:31>>,
    append(Session, Rest, Batch#batch{pieces = [Earlier, Prefix, Piece], size = Size + 4 + Length}).

flush(_, #batch{size = 0}) ->
    ok;
flush(Session, #batch{pieces = Pieces, messages = Messages, body_bytes = Bytes, deadline = Deadline}) ->
    Header = <<"M", Messages:32, Bytes:64, (case Deadline of none -> 0; _ -> Deadline end):64>>,
    quorate_session:send(Session, [Header, Pieces]).

%% The next message, given its pieces from earlier packets, newest first.
-spec take(binary(), [binary()]) -> {message, binary(), binary()} | {more, [binary()]}.
take(<<1:1, Length:31, Piece:Length/binary, Rest/binary>>, []) ->
    {message, Piece, Rest};
take(<<1:1, Length:31, Piece:Length/binary, Rest/binary>>, Begun) ->
    {message, iolist_to_binary(lists:reverse(Begun, [Piece])), Rest};
take(<<0:1, Length:31, Piece:Length/binary, Rest/binary>>, Begun) ->
    take(Rest, [Piece | Begun]);
take(<<>>, Begun) ->
    {more, Begun};
take(_, _) ->
    quorate_probe:fail(refused, "a piece of a staged message is cut short").
