# Carries the connections to one port of the loopback over stdin and stdout: see relay.py.
use strict;
use Fcntl;
use Socket qw(:DEFAULT IPPROTO_TCP TCP_NODELAY);

my ($port, $most) = @ARGV;
$0 = "pytest-harbor-model-relay";
$SIG{$_} = "IGNORE" for qw(HUP INT PIPE TERM);
my $server;
socket($server, PF_INET, SOCK_STREAM, 0) && setsockopt($server, SOL_SOCKET, SO_REUSEADDR, 1)
    && bind($server, sockaddr_in($port, INADDR_LOOPBACK)) && listen($server, $most)
    or print("$!\n"), exit;
syswrite STDOUT, "ready\n";
fcntl($_, F_SETFL, O_NONBLOCK) for $server, \*STDOUT;

my ($from_host, $to_host, $count, %client, %unsent, %is_done) = ("", "", 0);
sub tell_host { $to_host .= pack("a N N/a*", @_) }
sub forget { delete $_->{$_[0]} for \%client, \%unsent, \%is_done }

while (1) {
    my ($readable, $writable) = ("", "");
    # Stdin is always read, so that the host's writes never wait for its reads.
    vec($readable, 0, 1) = 1;
    vec($writable, 1, 1) = 1 if length $to_host;
    vec($readable, fileno $server, 1) = 1 if keys %client < $most;
    for my $id (keys %client) {
        vec($readable, fileno $client{$id}, 1) = 1 if length $to_host < 65536;
        vec($writable, fileno $client{$id}, 1) = 1 if length $unsent{$id} || $is_done{$id};
    }
    select($readable, $writable, undef, undef) > 0 or next;

    if (vec $readable, 0, 1) {
        sysread(STDIN, $from_host, 65536, length $from_host) or exit;
        while (length $from_host >= 9) {
            my ($kind, $id, $size) = unpack("a N N", $from_host);
            last if length $from_host < 9 + $size;
            my $data = substr(substr($from_host, 0, 9 + $size, ""), 9);
            exit if $kind eq "Q";
            next unless $client{$id};
            $unsent{$id} .= $data;
            $is_done{$id} = 1 if $kind eq "C";
        }
    }
    for my $id (keys %client) {
        my $socket = $client{$id};
        if (vec $writable, fileno $socket, 1) {
            substr($unsent{$id}, 0, syswrite($socket, $unsent{$id}) || 0, "");
            forget($id), next if $is_done{$id} && !length $unsent{$id};
        }
        next unless vec $readable, fileno $socket, 1;
        if (sysread $socket, my $data, 65536) { tell_host("D", $id, $data) }
        else { tell_host("C", $id, ""); forget($id) }
    }
    if (vec($readable, fileno $server, 1) && accept(my $socket, $server)) {
        fcntl($socket, F_SETFL, O_NONBLOCK);
        setsockopt($socket, IPPROTO_TCP, TCP_NODELAY, 1);
        $count++;
        ($client{$count}, $unsent{$count}) = ($socket, "");
        tell_host("O", $count, "");
    }
    substr($to_host, 0, syswrite(STDOUT, $to_host) || 0, "") if length $to_host;
}
