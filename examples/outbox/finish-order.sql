-- What the production system does. Each change and its message are one transaction, so neither can be without the other.
create table if not exists production_orders (id integer primary key, status text not null);

begin;
insert into production_orders values (4711, 'started');
insert into outbox (aggregatetype, aggregateid, type, payload, correlation_id, sender)
values ('production', '4711', 'PRODUCTION.ORDER.STARTED', '{"order": 4711}', 'sale-815', '/production');
commit;

begin;
update production_orders set status = 'finished' where id = 4711;
insert into outbox (aggregatetype, aggregateid, type, payload, correlation_id, sender, reply_to, schema_uri)
values ('production', '4711', 'PRODUCTION.ORDER.FINISHED', '{"order": 4711, "item": "Chaise longue, écru"}', 'sale-815',
        '/production', 'production.replies', 'urn:example:production-order:1');
commit;
