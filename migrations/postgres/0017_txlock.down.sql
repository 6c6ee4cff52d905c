DROP FUNCTION IF EXISTS sqllock_take_fence;
