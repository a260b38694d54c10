#!/bin/sh
# Prints the temperature's time series at the grid point nearest to each of a few stations, with NCO's ncks.
set -eu

while read -r name lat lon; do
  echo "$name"
  ncks -H -C -s '%.1f\n' -v t2m -d "lat,$lat" -d "lon,$lon" "$1"
done <<STATIONS
Oslo 59.9 10.8
Nairobi -1.3 36.8
Delhi 28.6 77.2
Perth -32.0 115.9
Lima -12.0 283.0
Denver 39.7 255.0
STATIONS
