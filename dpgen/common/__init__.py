"""What every folder uses: errors, settings, atomic files, progress and the device."""
