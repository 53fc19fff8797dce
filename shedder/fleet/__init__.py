"""What agents say to each other, apart from parcels."""
