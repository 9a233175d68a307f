%% Broker terms as the JSON form of the messages in cluster.proto.
-module(quorate_json).

-export([text/1, arguments/1, table/1, definition/1, binding/1, destination/1, known/1]).

%% Bytes that are not UTF-8 are read as Latin-1. This is for display; what is copied stays encoded.
-spec text(iodata() | atom()) -> binary().
text(Atom) when is_atom(Atom) ->
    atom_to_binary(Atom);
text(Data) ->
    case unicode:characters_to_binary(Data) of
        Text when is_binary(Text) -> Text;
        _ -> << <<Byte/utf8>> || <<Byte>> <= iolist_to_binary(Data) >>
    end.

-spec arguments([tuple()]) -> [quorate_probe:json()].
arguments(Table) ->
    [argument(Entry) || Entry <- Table].

argument({Name, Type, Value} = Entry) when is_binary(Name) ->
    (exact(Entry))#{name => text(Name), value => typed_value(Type, Value)};
argument(Record) ->
    (exact(Record))#{name => text(element(1, Record)), value => typed_value(record, Record)}.

%% MQTT 5 keeps a record among a binding's arguments, which has no form in AMQP.
exact(Entry) ->
    try
        #{encoded => base64:encode(rabbit_binary_generator:generate_table([Entry]))}
    catch
        _:_ -> #{term => base64:encode(term_to_binary(Entry, [deterministic, {minor_version, 2}]))}
    end.

%% The inverse of arguments/1.
-spec table([quorate_probe:json()]) -> [tuple()].
table(Arguments) ->
    lists:flatmap(fun entry/1, Arguments).

entry(#{<<"term">> := Term}) when Term =/= <<>> -> [binary_to_term(base64:decode(Term))];
entry(#{<<"encoded">> := Encoded}) -> [_] = rabbit_binary_parser:parse_table(base64:decode(Encoded)).

typed_value(longstr, Value) -> #{text => text(Value)};
typed_value(bool, Value) -> #{flag => Value};
typed_value(Type, Value) when is_integer(Value), Type =/= timestamp -> #{integer => Value};
typed_value(_, Value) -> #{other => text(io_lib:format("~0tP", [Value, 20]))}.

-spec definition(undefined | map() | [{binary(), term()}]) -> quorate_probe:json().
definition(undefined) -> #{};
definition(Pairs) -> maps:map(fun(_, Value) -> value(Value) end, rabbit_data_coercion:to_map(Pairs)).

value(Value) when is_integer(Value), abs(Value) < 1 bsl 63 -> #{integer => Value};
value(Value) when is_binary(Value) -> #{text => text(Value)};
value(Value) when is_boolean(Value) -> #{flag => Value};
value(Value) -> #{other => iolist_to_binary(rabbit_json:encode(Value))}.

-spec binding(tuple()) -> quorate_probe:json().
binding({binding, {resource, _, _, Source}, Key, Destination, Arguments}) ->
    #{source => Source, destination => destination(Destination), routing_key => text(Key),
      arguments => arguments(Arguments)}.

-spec destination(tuple()) -> quorate_probe:json().
destination({resource, _, Kind, Name}) ->
    #{name => Name, is_exchange => Kind =:= exchange}.

%% Leaves out what is unknown.
-spec known(map()) -> quorate_probe:json().
known(Fields) ->
    maps:filter(fun(_, Value) -> Value =/= undefined end, Fields).
