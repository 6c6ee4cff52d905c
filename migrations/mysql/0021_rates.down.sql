DROP TABLE IF EXISTS sqllock_rates;
