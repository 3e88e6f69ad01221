# perl chain.pl WORK MILLISECONDS does one kind of work below main;outer;middle.
use strict;
use warnings;
use Time::HiRes qw(time);

package Shop::Till;

sub inner {
    my $total = 0;
    $total = ($total * 31 + $_) % 1000003 for 1 .. 20000;    # The hot line.
    return $total;
}

package main;

sub by_work { return Shop::Till::inner() <=> 0 }

sub in_thread { Shop::Till::inner() for 1 .. 50; return }

sub touch { my $size = 40 << 20; my $text = 'x' x $size; undef $text; return }

sub nap { select undef, undef, undef, 0.005; return }

sub forked {
    return wait if fork;
    Shop::Till::inner() for 1 .. 50;
    exit;
}

sub middle {
    my ($work) = @_;
    return Shop::Till::inner() if $work eq 'spin';
    return my @sorted = sort by_work 1, 2 if $work eq 'sort';
    return eval 'Shop::Till::inner()' if $work eq 'eval';
    return touch() if $work eq 'touch';
    return forked() if $work eq 'fork';
    return nap() if $work eq 'nap';
    return sleep 99 if $work eq 'sleep';
    require threads;
    $_->join for map { threads->create(\&in_thread) } 1 .. 2;
}

sub outer { eval { middle(@_) }; return }

sub main {
    my ($work, $milliseconds) = @_;
    open my $ready, '>', 'ready' or die;
    for (my $until = time + $milliseconds / 1000; time < $until;) { outer($work) }
}

main(@ARGV);
