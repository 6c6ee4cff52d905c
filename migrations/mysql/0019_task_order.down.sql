-- The index goes with its table, and does no harm until then.
DO 0;
