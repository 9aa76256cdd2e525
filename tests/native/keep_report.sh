# Runs an nvcc command, and keeps what it printed beside its object file, as OBJECT.ptxas.
for word; do
  [ "$previous" = -o ] && report="$word.ptxas"
  previous="$word"
done
"$@" 2> "$report" || { cat "$report" >&2; exit 1; }
