# Between an unpack and its configuration, files with this stem tell one script what another saw.
transit=/run/holdfast-services/{{ overlay.package.name }}
