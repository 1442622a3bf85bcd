-- The usual read-only recipe. Whoever writes the SQL can change each of these settings.

GRANT USAGE ON SCHEMA sales TO assistant;
GRANT SELECT ON ALL TABLES IN SCHEMA sales TO assistant;
ALTER ROLE assistant SET default_transaction_read_only = on;
ALTER ROLE assistant SET statement_timeout = '500ms';

ALTER TABLE sales.orders ENABLE ROW LEVEL SECURITY;
ALTER TABLE sales.customers ENABLE ROW LEVEL SECURITY;
CREATE POLICY own_area ON sales.orders USING (area = current_setting('app.user_area', true));
CREATE POLICY own_area ON sales.customers USING (area = current_setting('app.user_area', true));
