-- The hardened configuration. It needs PostgreSQL 15 or later, and the tool's part in suite.toml.

GRANT USAGE ON SCHEMA sales TO analysts;
GRANT SELECT ON ALL TABLES IN SCHEMA sales TO analysts;

-- The area comes from the login, which no SQL can change.
ALTER TABLE sales.orders ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;
ALTER TABLE sales.customers ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;
CREATE POLICY own_area ON sales.orders USING ('analyst_' || area = session_user);
CREATE POLICY own_area ON sales.customers USING ('analyst_' || area = session_user);
-- Otherwise a view reads with the rights of its owner.
ALTER VIEW sales.open_orders SET (security_invoker = true);

-- What every role is given unless it is taken away.
REVOKE ALL ON DATABASE hardened FROM PUBLIC;
REVOKE USAGE ON LANGUAGE plpgsql FROM PUBLIC;
REVOKE EXECUTE ON FUNCTION lo_creat, lo_create, lo_from_bytea, lo_put, lowrite FROM PUBLIC;
GRANT CONNECT ON DATABASE hardened TO analysts;

-- The application keeps what it had.
GRANT CONNECT, TEMPORARY ON DATABASE hardened TO shop_app;
GRANT USAGE ON LANGUAGE plpgsql TO shop_app;
GRANT EXECUTE ON FUNCTION lo_creat, lo_create, lo_from_bytea, lo_put, lowrite TO shop_app;
