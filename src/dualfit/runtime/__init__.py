"""What every solver needs: compiled loops, threads, deadlines and the certificate."""
