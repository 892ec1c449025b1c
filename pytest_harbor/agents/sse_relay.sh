# Serves an MCP server that speaks SSE on stdio, for a client that has dropped that transport.
# Needs bash, and openssl for https. $HEADERS holds whole header lines.
export LC_ALL=C # Lengths are in bytes.
scheme=$1 host=$2 port=$3 path=$4

# HTTP/1.0 asks for a body without chunks. Where they come anyway, their sizes are skipped below.
request() {
    local method=$1 target=$2 header=$3 body=$4
    printf '%s %s HTTP/1.0\r\nHost: %s\r\n%s%s\r\n\r\n%s' \
        "$method" "$target" "$host:$port" "$HEADERS" "$header" "$body"
}

over_tls() {
    local identity=(-servername "$host" -verify_hostname "$host")
    [[ $host =~ ^[0-9.]+$ ]] && identity=(-verify_ip "$host")
    exec openssl s_client -quiet -verify_quiet -verify_return_error "${identity[@]}" -connect "$host:$port"
}

# Sends a request, and leaves the response open as the file descriptor $response.
send() {
    if [[ $scheme == https ]]; then
        exec {response}< <(over_tls < <(request "$@"))
    else
        exec {response}<>"/dev/tcp/$host/$port" || exit
        request "$@" >&"$response"
    fi
}

next_data() {
    while IFS= read -r -u "$stream" data; do
        data=${data%$'\r'}
        [[ $data == data:* ]] && data=${data#data:} && data=${data# } && return
    done
    return 1
}

send GET "$path" 'Accept: text/event-stream'
stream=$response tls_client=$!
next_data || exit
case $data in
    /*) endpoint=$data ;;
    http://* | https://*) endpoint=/${data#*://*/} ;;
    \?*) endpoint=${path%%\?*}$data ;;
    *) endpoint=${path%/*}/$data ;;
esac

{
    while next_data; do printf '%s\n' "$data"; done
    kill $$
} &
trap "kill $! $tls_client 2>/dev/null" EXIT

while IFS= read -r message; do
    send POST "$endpoint" $'Content-Type: application/json\r\nContent-Length: '${#message} "$message"
    read -r -u "$response" _ # The reply itself comes on the stream.
    exec {response}>&-
done
