%% A message as the broker holds it, and as a stage does.
%%
%% The broker's is an `mc' container, or a #basic_message in 3.12 and until the message_containers flag is on. The
%% staged form is a stored format, and its first byte is its version:
%%
%%   1  AMQP 0-9-1 frames, which quorate_frames reads
%%   2  then 64 bits of deadline, and the broker's record in Erlang's external term format
-module(quorate_message).

-export([encode/2, decode/2, body_size/1, body/1, has_header/2]).

-export_type([message/0, deadline/0]).

-type message() :: tuple().
%% Milliseconds since 1970. As an atom, `none' sorts after every time.
-type deadline() :: pos_integer() | none.

-spec encode(message(), deadline()) -> [binary()].
encode(Message, Deadline) ->
    [<<2, (case Deadline of none -> 0; _ -> Deadline end):64>> | term_to_iovec(lean(Message), [{minor_version, 2}])].

%% Without what the broker can make again: a classic queue's id, and the decoded copy of the properties.
lean({basic_message, _, _, Content, _, _} = Message) ->
    setelement(4, Message, rabbit_binary_parser:clear_decoded_content(Content));
lean(Message) ->
    mc:prepare(store, element(2, mc:take_annotation(id, Message))).

%% Ready to go into the named queue now.
-spec decode(binary(), tuple()) -> message().
decode(Staged, Queue) ->
    try
        read(Staged, Queue)
    catch
        _:_ -> quorate_probe:fail(refused, "a staged message is damaged, or a newer Quorate staged it")
    end.

read(<<1, _/binary>> = Frames, {resource, Vhost, _, _}) ->
    quorate_frames:message(Frames, Vhost);
%% Not with `safe': after a restart, the atoms of a plugin's message may not exist yet.
read(<<2, Deadline:64, Term/binary>>, Queue) ->
    <<131, 104, _/binary>> = Term,
    Message = binary_to_term(Term),
    %% A quorum queue that failed to measure a message would fail again at every replay of its log.
    true = is_integer(body_size(Message)),
    case Deadline of
        0 -> Message;
        _ -> quorate_deadline:keep(Message, Deadline, Queue)
    end.

-spec body_size(message()) -> non_neg_integer().
body_size({basic_message, _, _, {content, _, _, _, _, Fragments}, _, _}) ->
    iolist_size(Fragments);
body_size({mc, Protocol, _, #{}} = Message) when Protocol =:= mc_amqpl; Protocol =:= mc_mqtt; Protocol =:= mc_amqp ->
    element(2, mc:size(Message)).

%% Empty unless the message is of AMQP 0-9-1, as Quorate's own are.
-spec body(message()) -> [binary()].
body(Message) ->
    lists:append([lists:reverse(Fragments) || {content, _, _, _, _, Fragments} <- content(Message)]).

-spec has_header(binary(), message()) -> boolean().
has_header(Name, Message) ->
    %% #content.properties, and #'P_basic'.headers
    Tables = [element(4, element(3, rabbit_binary_parser:ensure_content_decoded(It))) || It <- content(Message)],
    lists:any(fun(Table) -> is_list(Table) andalso lists:keymember(Name, 1, Table) end, Tables).

content({basic_message, _, _, Content, _, _}) -> [Content];
content({mc, mc_amqpl, Content, _}) -> [Content];
content(_) -> [].
