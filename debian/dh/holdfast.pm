# This is the dh add-on behind "Build-Depends: dh-sequence-holdfast".
use strict;
use warnings;

use Debian::Debhelper::Dh_Lib qw(compat);

# It runs afterwards, so dh_installsystemd has installed the maintainer's units and never sees holdfast's.
# Before compat 11 there is no such command, and dh_holdfast must still run, to refuse the config.
insert_after(compat(10, 1) ? 'dh_installinit' : 'dh_installsystemd', 'dh_holdfast');

1;
