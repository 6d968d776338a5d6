# During an upgrade, this folder has a file for each socket, with the addresses that it had before.
addresses=/run/holdfast-services/{{ overlay.package.name }}.addresses-v1
