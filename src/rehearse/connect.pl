# Connects to the address on each line of the input, which is a `Listen` of systemd's. Then it waits
# for what that starts, and runs its arguments while the connections are still open.
# It prints RESULT=LINE for each address. A minimal Debian has Perl, and no other client for all of these.
use strict;
use Fcntl;
use Socket qw(:DEFAULT :addrinfo);

my %types = (Stream => SOCK_STREAM, Datagram => SOCK_DGRAM, SequentialPacket => SOCK_SEQPACKET);
my ($linger, $limit, @command) = @ARGV;
my %open;
$| = 1;
$SIG{$_} = sub { } for qw(ALRM PIPE);

sub reach {
    my ($place, $kind) = @_;
    my $handle;
    $! = 0;
    if ($kind eq 'FIFO') {
        return sysopen($handle, $place, O_WRONLY | O_NONBLOCK) && syswrite($handle, "\n") && $handle;
    }
    my $type = $types{$kind} or return;
    my ($family, $address);
    if ($place =~ m{^[/@]}) {
        ($family, $address) = (AF_UNIX, pack_sockaddr_un($place =~ s/^@/\0/r));
        # The whole length of an abstract address counts.
        $address = substr $address, 0, 2 + length $place if $place =~ /^@/;
    } else {
        my ($host, $port, $scope) = $place =~ /^\[?(.*?)\]?:(\d+)(%.*)?$/ or return;
        my ($error, $found) = getaddrinfo($host . $scope, $port, { flags => AI_NUMERICHOST, socktype => SOCK_STREAM });
        return if $error;
        ($family, $address) = @$found{qw(family addr)};
    }
    return socket($handle, $family, $type, 0) && connect($handle, $address)
        && ($kind ne 'Datagram' || send($handle, "\n", 0)) && $handle;
}

while (my $line = <STDIN>) {
    chomp $line;
    alarm 5;
    $open{$line} = reach($line =~ /^(.*) \((.*)\)$/);
    print $!{ECONNREFUSED} || $!{ENOENT} ? 'Refused' : 'Unreached', "=$line\n" unless $open{$line};
    alarm 0;
}
my $deadline = time + $limit;
do { sleep 1 } while time < $deadline && `systemctl list-jobs --no-legend`;
sleep $linger;
for my $line (grep { $open{$_} && /\((Stream|SequentialPacket)\)$/ } keys %open) {
    my $byte;
    my $is_ended = defined recv($open{$line}, $byte, 1, MSG_DONTWAIT) ? $byte eq '' : !$!{EAGAIN};
    print "Dropped=$line\n" if $is_ended;
}
print "\n";
exit(system(@command) != 0);
