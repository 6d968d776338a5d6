# From {table, row, column, value} records to Markdown. Everything keeps the order it first came in.

def distinct: reduce .[] as $it ([]; if any(.[]; . == $it) then . else . + [$it] end);

def digits: if . >= 100 then round elif . >= 10 then (. * 10 | round) / 10 else (. * 100 | round) / 100 end;

def median: sort | (.[(length - 1) / 2 | floor] + .[length / 2 | floor]) / 2;

def cell:
    if length == 0 then "–"
    elif .[0] | type == "boolean" then "\(map(select(.)) | length) of \(length)"
    elif (min | digits) == (max | digits) then "\(max | digits)"
    else "\(median | digits) / \(max | digits)"
    end;

def line: "| \(join(" | ")) |";

(map(.table) | distinct)[] as $table
| map(select(.table == $table)) as $values
| ($values | map(.column) | distinct) as $columns
| "",
  ([$table] + $columns | line),
  "|\("---|" * ($columns | length + 1))",
  ( ($values | map(.row) | distinct)[] as $row
    | [$row] + [$columns[] as $column | $values | map(select(.row == $row and .column == $column).value) | cell]
    | line )
