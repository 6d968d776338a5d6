# This is the dh add-on behind "Build-Depends: dh-sequence-holdfast".
use strict;
use warnings;

# It runs afterwards, so dh_installsystemd has installed the maintainer's units and never sees holdfast's.
insert_after('dh_installsystemd', 'dh_holdfast');

1;
