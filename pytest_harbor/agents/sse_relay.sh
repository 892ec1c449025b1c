# Serves an MCP server that speaks SSE on stdio, for a client that has dropped that transport.
# Needs only bash. Arguments: host, port, path. $HEADERS holds whole header lines.
export LC_ALL=C # Lengths are in bytes.
host=$1 port=$2

# HTTP/1.0 asks for a body without chunks. Where they come anyway, their sizes are skipped below.
request() { printf '%s %s HTTP/1.0\r\nHost: %s\r\n%s%s\r\n\r\n%s' "$1" "$2" "$host:$port" "$HEADERS" "$3" "$4"; }

next_data() {
    while IFS= read -r -u 3 data; do
        data=${data%$'\r'}
        [[ $data == data:* ]] && data=${data#data:} && data=${data# } && return
    done
    return 1
}

exec 3<>"/dev/tcp/$host/$port" || exit
request GET "$3" 'Accept: text/event-stream' >&3
next_data || exit
case $data in
    /*) endpoint=$data ;;
    http://*) endpoint=/${data#http://*/} ;;
    \?*) endpoint=${3%%\?*}$data ;;
    *) endpoint=${3%/*}/$data ;;
esac

{
    while next_data; do printf '%s\n' "$data"; done
    kill $$
} &
trap 'kill $! 2>/dev/null' EXIT

while IFS= read -r message; do
    exec 4<>"/dev/tcp/$host/$port" || exit
    request POST "$endpoint" $'Content-Type: application/json\r\nContent-Length: '${#message} "$message" >&4
    read -r -u 4 _ # The reply itself comes on the stream.
    exec 4>&-
done
