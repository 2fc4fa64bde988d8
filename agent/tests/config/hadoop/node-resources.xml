<?xml version="1.0"?>
<configuration>
  <property>
    <name>yarn.nodemanager.resource-type.yarn.io/gpu</name>
    <value>4</value>
  </property>
  <property>
    <name>yarn.nodemanager.resource-type.scratch</name>
    <value>2T</value>
  </property>
</configuration>
