"""What every package needs: errors, text and file handling, the terminal."""
