# This file lists the instances that the package has ever set up. Only a purge removes it.
known_instances="${DPKG_ROOT:-}/var/lib/holdfast-services/{{ overlay.package.name }}.instances-v1"
