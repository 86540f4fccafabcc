AWSTemplateFormatVersion: "2010-09-09"
Transform: AWS::Serverless-2016-10-31
Description: Headrace, the OpenAI Batch API for models that you host yourself

Parameters:
  SubnetIds:
    Type: CommaDelimitedList
    Default: ""
    Description: Private subnets for the functions that call models. Leave empty to stay outside any VPC.
  SecurityGroupIds:
    Type: CommaDelimitedList
    Default: ""
    Description: Security groups for those functions. Needed with SubnetIds.
  SageMakerEndpoints:
    Type: String
    Default: "*"
    AllowedPattern: "[a-z0-9*-]+"
    Description: Which of your own SageMaker endpoints the stack may invoke, as a lower-case name with * wildcards.
  VllmImage:
    Type: String
    Default: ""
    AllowedPattern: "([a-z0-9._/-]+:[A-Za-z0-9._-]+)?"
    Description: The image that serves managed models, as repository:tag in this region's ECR. Empty follows the release.
  VllmImageAccount:
    Type: String
    Default: "763104351884"
    AllowedPattern: "[0-9]{12}"
    Description: The account that holds that image. The default is AWS's own in most regions.
  InferenceAmiVersion:
    Type: String
    Default: al2023-ami-sagemaker-inference-gpu-4-1
    Description: >-
      The host image, whose driver must suit the image's CUDA. The default goes only to the families that take it.
      Leave empty for SageMaker's choice.
  RetentionDays:
    Type: Number
    Default: 30
    MinValue: 8  # a batch must outlive the longest completion window
    MaxValue: 3650
    Description: How long files, batches and results are kept.
  MaxInputBytes:
    Type: Number
    Default: 20000000000
    MinValue: 1
    Description: The largest input file, after unzipping.
  MaxRequests:
    Type: Number
    Default: 20000000
    MinValue: 1
    Description: The most requests in one batch.
  WorkerTimeoutSeconds:
    Type: Number
    Default: 900
    MinValue: 10
    MaxValue: 1800
    Description: >-
      A worker's time limit. No request may take more than four fifths of it. More than 900 is unconfirmed on AWS.
  WorkerMemoryMb:
    Type: Number
    Default: 1024
    MinValue: 512
    MaxValue: 3008
    Description: A worker's memory, and so its CPU. 1769 is one whole core.
  StepTimeoutSeconds:
    Type: Number
    Default: 900
    MinValue: 5
    MaxValue: 900
    Description: The time limit of one pass of splitting or assembling. Both resume. Large files need 120 or more.
  ParallelFunctions:
    Type: Number
    Default: 7  # a new account runs 10 functions at once, and the API and the workers need some
    MinValue: 1
    MaxValue: 40  # as many as an inline Map state runs
    Description: How many functions split or assemble one large batch side by side.
  AlarmTopicArn:
    Type: String
    Default: ""
    Description: An SNS topic that the alarms notify. Optional.
  PermissionsBoundaryArn:
    Type: String
    Default: ""
    AllowedPattern: "(arn:[a-z-]+:iam::[a-z0-9]+:policy/.+)?"
    Description: A permissions boundary for every role of the stack. Optional.
  KmsKeyArn:
    Type: String
    Default: ""
    AllowedPattern: "(arn:[a-z-]+:kms:[a-z0-9-]+:[0-9]{12}:key/.+)?"
    Description: A key of your own for the buckets and tables. Optional. Once it is set, keep it.
  ApiRequestsPerSecond:
    Type: Number
    Default: 0
    MinValue: 0
    Description: The API's throttle, for all callers together. 0 leaves it at the account's.

Rules:
  SubnetsNeedSecurityGroups:
    RuleCondition: !Not [!EachMemberEquals [!Ref SubnetIds, ""]]
    Assertions:
      - Assert: !Not [!EachMemberEquals [!Ref SecurityGroupIds, ""]]
        AssertDescription: SubnetIds needs SecurityGroupIds too.

Conditions:
  InVpc: !Not [!Equals [!Join ["", !Ref SubnetIds], ""]]
  # An update reuses a parameter's last value, so release 0.1's default counts as no choice too.
  HasOwnImage: !Not [!Or [!Equals [!Ref VllmImage, ""], !Equals [!Ref VllmImage, "vllm:server-sagemaker-cuda-v2.3"]]]
  HasBoundary: !Not [!Equals [!Ref PermissionsBoundaryArn, ""]]
  HasKey: !Not [!Equals [!Ref KmsKeyArn, ""]]
  IsThrottled: !Not [!Equals [!Ref ApiRequestsPerSecond, "0"]]
  HasAlarmTopic: !Not [!Equals [!Ref AlarmTopicArn, ""]]

Globals:
  Function:
    Runtime: python3.13
    Handler: app.handler
    MemorySize: 512
    Timeout: 60
    Layers: [!Ref CoreLayer]
    PermissionsBoundary: !If [HasBoundary, !Ref PermissionsBoundaryArn, !Ref AWS::NoValue]
    LoggingConfig:
      LogGroup: !Ref LogGroup
    Environment:
      Variables:  # read by headrace.settings
        STACK_NAME: !Ref AWS::StackName
        STATE_TABLE: !Ref StateTable
        REGISTRY_TABLE: !Ref RegistryTable
        RESULTS_TABLE: !Ref ResultsTable
        OUTPUT_BUCKET: !Ref OutputBucket
        DATA_BUCKET: !Ref DataBucket
        SHARD_QUEUE_URL: !Ref ShardQueue
        UPLOAD_QUEUE_URL: !Ref UploadQueue
        # Built by name: the state machine refers to the functions, so they cannot refer to it.
        BATCH_MACHINE_ARN: !Sub arn:${AWS::Partition}:states:${AWS::Region}:${AWS::AccountId}:stateMachine:${AWS::StackName}-batch
        MODEL_MACHINE_ARN: !Sub arn:${AWS::Partition}:states:${AWS::Region}:${AWS::AccountId}:stateMachine:${AWS::StackName}-model
        ENDPOINT_PREFIX: !GetAtt EndpointPrefix.Value
        ENDPOINT_ROLE_ARN: !GetAtt EndpointRole.Arn
        VLLM_IMAGE: !Sub
          - ${VllmImageAccount}.dkr.ecr.${AWS::Region}.${AWS::URLSuffix}/${Image}
          - Image: !If [HasOwnImage, !Ref VllmImage, "vllm:server-sagemaker-cuda-v2.7"]
        INFERENCE_AMI: !Ref InferenceAmiVersion
        LOG_GROUP: !Ref LogGroup
        RETENTION_DAYS: !Ref RetentionDays
        MAX_INPUT_BYTES: !Ref MaxInputBytes
        MAX_REQUESTS: !Ref MaxRequests
        PARALLEL_FUNCTIONS: !Ref ParallelFunctions
        POWERTOOLS_SERVICE_NAME: !Ref AWS::StackName
        AWS_ENDPOINT_URL: !Ref AWS::NoValue  # never deployed; sam local invoke sets only the variables named here

Resources:
  # Buckets and tables. All hold users' data, so all outlive the stack.

  InputBucket:
    Type: AWS::S3::Bucket
    DependsOn: UploadQueuePolicy  # S3 tests the destination when the notification is set
    DeletionPolicy: RetainExceptOnCreate
    UpdateReplacePolicy: Retain
    Properties:
      PublicAccessBlockConfiguration:
        {BlockPublicAcls: true, BlockPublicPolicy: true, IgnorePublicAcls: true, RestrictPublicBuckets: true}
      BucketEncryption:
        ServerSideEncryptionConfiguration:
          - !If
            - HasKey
            - {ServerSideEncryptionByDefault: {SSEAlgorithm: "aws:kms", KMSMasterKeyID: !Ref KmsKeyArn}, BucketKeyEnabled: true}
            - {ServerSideEncryptionByDefault: {SSEAlgorithm: AES256}}
      VersioningConfiguration: {Status: Enabled}  # a batch reads the version that started it
      LifecycleConfiguration:
        Rules:
          - Id: overwritten-inputs
            Status: Enabled
            NoncurrentVersionExpiration: {NoncurrentDays: !Ref RetentionDays}
            ExpiredObjectDeleteMarker: true  # Spark leaves some at every run, and reading its folder lists them all
            AbortIncompleteMultipartUpload: {DaysAfterInitiation: 7}
      NotificationConfiguration:
        QueueConfigurations:
          - Event: s3:ObjectCreated:*
            Queue: !GetAtt UploadQueue.Arn

  OutputBucket:
    Type: AWS::S3::Bucket
    DeletionPolicy: RetainExceptOnCreate
    UpdateReplacePolicy: Retain
    Properties:
      PublicAccessBlockConfiguration:
        {BlockPublicAcls: true, BlockPublicPolicy: true, IgnorePublicAcls: true, RestrictPublicBuckets: true}
      BucketEncryption:
        ServerSideEncryptionConfiguration:
          - !If
            - HasKey
            - {ServerSideEncryptionByDefault: {SSEAlgorithm: "aws:kms", KMSMasterKeyID: !Ref KmsKeyArn}, BucketKeyEnabled: true}
            - {ServerSideEncryptionByDefault: {SSEAlgorithm: AES256}}
      LifecycleConfiguration:
        Rules:
          - Id: retention
            Status: Enabled
            ExpirationInDays: !Ref RetentionDays
            AbortIncompleteMultipartUpload: {DaysAfterInitiation: 7}

  DataBucket:  # the stack's own: files sent to the API, shards, answers too large for a row, and weights
    Type: AWS::S3::Bucket
    DeletionPolicy: RetainExceptOnCreate
    UpdateReplacePolicy: Retain
    Properties:
      PublicAccessBlockConfiguration:
        {BlockPublicAcls: true, BlockPublicPolicy: true, IgnorePublicAcls: true, RestrictPublicBuckets: true}
      BucketEncryption:
        ServerSideEncryptionConfiguration:
          - !If
            - HasKey
            - {ServerSideEncryptionByDefault: {SSEAlgorithm: "aws:kms", KMSMasterKeyID: !Ref KmsKeyArn}, BucketKeyEnabled: true}
            - {ServerSideEncryptionByDefault: {SSEAlgorithm: AES256}}
      LifecycleConfiguration:
        Rules:
          - {Id: files, Status: Enabled, Prefix: files/, ExpirationInDays: !Ref RetentionDays}
          - {Id: batches, Status: Enabled, Prefix: batches/, ExpirationInDays: !Ref RetentionDays}
          - {Id: parts, Status: Enabled, Prefix: parts/, ExpirationInDays: 2}
          - {Id: abandoned-uploads, Status: Enabled, AbortIncompleteMultipartUpload: {DaysAfterInitiation: 7}}
      # For the console's uploads. A presigned URL is what allows one, and a custom domain is not known here.
      CorsConfiguration:
        CorsRules: [{AllowedMethods: [PUT], AllowedOrigins: ["*"], AllowedHeaders: ["*"], MaxAge: 3600}]

  RegistryTable:  # models, weights, owners and keys: the operator writes it, the functions only read it
    Type: AWS::DynamoDB::Table
    DeletionPolicy: RetainExceptOnCreate
    UpdateReplacePolicy: Retain
    Properties:
      BillingMode: PAY_PER_REQUEST
      SSESpecification: !If [HasKey, {SSEEnabled: true, SSEType: KMS, KMSMasterKeyId: !Ref KmsKeyArn}, !Ref AWS::NoValue]
      AttributeDefinitions: [{AttributeName: pk, AttributeType: S}, {AttributeName: sk, AttributeType: S}]
      KeySchema: [{AttributeName: pk, KeyType: HASH}, {AttributeName: sk, KeyType: RANGE}]
      PointInTimeRecoverySpecification: {PointInTimeRecoveryEnabled: true}

  StateTable:  # batches, files, backlogs, shards, lanes and deployments
    Type: AWS::DynamoDB::Table
    DeletionPolicy: RetainExceptOnCreate
    UpdateReplacePolicy: Retain
    Properties:
      BillingMode: PAY_PER_REQUEST
      SSESpecification: !If [HasKey, {SSEEnabled: true, SSEType: KMS, KMSMasterKeyId: !Ref KmsKeyArn}, !Ref AWS::NoValue]
      AttributeDefinitions:
        - {AttributeName: pk, AttributeType: S}
        - {AttributeName: sk, AttributeType: S}
        - {AttributeName: listing, AttributeType: S}
        - {AttributeName: rank, AttributeType: S}
      KeySchema: [{AttributeName: pk, KeyType: HASH}, {AttributeName: sk, KeyType: RANGE}]
      GlobalSecondaryIndexes:
        - IndexName: listings
          KeySchema: [{AttributeName: listing, KeyType: HASH}, {AttributeName: rank, KeyType: RANGE}]
          Projection: {ProjectionType: KEYS_ONLY}
      TimeToLiveSpecification: {AttributeName: ttl, Enabled: true}
      PointInTimeRecoverySpecification: {PointInTimeRecoveryEnabled: true}

  ResultsTable:  # every line's result
    Type: AWS::DynamoDB::Table
    DeletionPolicy: RetainExceptOnCreate
    UpdateReplacePolicy: Retain
    Properties:
      BillingMode: PAY_PER_REQUEST
      SSESpecification: !If [HasKey, {SSEEnabled: true, SSEType: KMS, KMSMasterKeyId: !Ref KmsKeyArn}, !Ref AWS::NoValue]
      AttributeDefinitions: [{AttributeName: pk, AttributeType: S}, {AttributeName: sk, AttributeType: S}]
      KeySchema: [{AttributeName: pk, KeyType: HASH}, {AttributeName: sk, KeyType: RANGE}]
      TimeToLiveSpecification: {AttributeName: ttl, Enabled: true}

  # Queues

  UploadQueue:  # S3 events wait here while their owner has too many unfinished batches
    Type: AWS::SQS::Queue
    Properties:
      SqsManagedSseEnabled: true
      VisibilityTimeout: 90
      MessageRetentionPeriod: 1209600
      RedrivePolicy: {deadLetterTargetArn: !GetAtt DeadLetterQueue.Arn, maxReceiveCount: 20}

  UploadQueuePolicy:
    Type: AWS::SQS::QueuePolicy
    Properties:
      Queues: [!Ref UploadQueue]
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Principal: {Service: s3.amazonaws.com}
            Action: sqs:SendMessage
            Resource: !GetAtt UploadQueue.Arn
            # Naming the bucket would be circular. The intake can read no other bucket.
            Condition: {StringEquals: {aws:SourceAccount: !Ref AWS::AccountId}}

  ShardQueue:  # a message only wakes a worker; the table says what is left to do
    Type: AWS::SQS::Queue
    Properties:
      SqsManagedSseEnabled: true
      VisibilityTimeout: 1860  # beyond the longest WorkerTimeoutSeconds
      RedrivePolicy: {deadLetterTargetArn: !GetAtt DeadLetterQueue.Arn, maxReceiveCount: 5}

  DeadLetterQueue:
    Type: AWS::SQS::Queue
    Properties:
      SqsManagedSseEnabled: true
      MessageRetentionPeriod: 1209600

  # Functions

  CoreLayer:
    Type: AWS::Serverless::LayerVersion
    Metadata: {BuildMethod: makefile}
    Properties:
      ContentUri: layers/core
      CompatibleRuntimes: [python3.13]
      RetentionPolicy: Delete

  LogGroup:
    Type: AWS::Logs::LogGroup
    DeletionPolicy: Delete
    UpdateReplacePolicy: Delete
    Properties:
      RetentionInDays: 30

  IntakeFunction:
    Type: AWS::Serverless::Function
    Properties:
      Description: Opens a batch for each object put into the input bucket
      CodeUri: functions/intake
      RecursiveLoop: Allow  # it requeues an upload until its owner has room, for at most its completion window
      Policies:
        - Statement:
            - Effect: Allow
              Action: [dynamodb:GetItem, dynamodb:PutItem]
              Resource: !GetAtt StateTable.Arn
            - Effect: Allow
              Action: dynamodb:GetItem
              Resource: !GetAtt RegistryTable.Arn
            - Effect: Allow
              Action: [s3:GetObject, s3:GetObjectVersion, s3:ListBucket, s3:ListBucketVersions]
              Resource: [!GetAtt InputBucket.Arn, !Sub "${InputBucket.Arn}/*"]
            - Effect: Allow
              Action: s3:PutObject
              Resource: !Sub ${OutputBucket.Arn}/*/batch.json
            - Effect: Allow
              Action: [sqs:SendMessage, sqs:ReceiveMessage, sqs:DeleteMessage, sqs:GetQueueAttributes]
              Resource: !GetAtt UploadQueue.Arn
            - Effect: Allow
              Action: states:StartExecution
              Resource: !Ref BatchMachine

  IntakeFunctionUpload:  # written out, since SAM's SQS event lets a function read every queue in the account
    Type: AWS::Lambda::EventSourceMapping
    Properties:
      FunctionName: !Ref IntakeFunction
      EventSourceArn: !GetAtt UploadQueue.Arn
      BatchSize: 1
      ScalingConfig: {MaximumConcurrency: 2}  # a burst of uploads must leave room for the workers and the API

  SplitterFunction:
    Type: AWS::Serverless::Function
    Properties:
      Description: Validates an input file and sorts it into shards
      CodeUri: functions/splitter
      MemorySize: 1769
      Timeout: !Ref StepTimeoutSeconds
      Policies:
        - Statement:
            - Effect: Allow
              Action: [dynamodb:GetItem, dynamodb:BatchGetItem, dynamodb:PutItem]
              Resource: !GetAtt StateTable.Arn
            - Effect: Allow
              Action: dynamodb:GetItem
              Resource: !GetAtt RegistryTable.Arn
            - Effect: Allow
              Action: dynamodb:Query
              Resource: [!GetAtt RegistryTable.Arn, !GetAtt ResultsTable.Arn]  # a retry looks for truncated answers
            - Effect: Allow
              Action: [s3:GetObject, s3:GetObjectVersion]
              Resource: [!Sub "${InputBucket.Arn}/*", !Sub "${DataBucket.Arn}/files/*", !Sub "${DataBucket.Arn}/batches/*"]
            - Effect: Allow
              Action: [s3:ListBucket, s3:ListBucketVersions]  # without them, a missing object reads as "access denied"
              Resource: [!GetAtt InputBucket.Arn, !GetAtt DataBucket.Arn]
            - Effect: Allow
              Action: s3:PutObject
              Resource: !Sub ${DataBucket.Arn}/batches/*
            - Effect: Allow
              Action: s3:DeleteObject
              Resource: !Sub ${DataBucket.Arn}/batches/*/scratch/*

  CallModelsPolicy:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      Description: For the two functions that call models
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: secretsmanager:GetSecretValue
            Resource: !Sub arn:${AWS::Partition}:secretsmanager:${AWS::Region}:${AWS::AccountId}:secret:${AWS::StackName}/models/*
          - Effect: Allow
            Action: [sagemaker:InvokeEndpoint, sagemaker:InvokeEndpointWithResponseStream]
            Resource:
              - !Sub arn:${AWS::Partition}:sagemaker:${AWS::Region}:${AWS::AccountId}:endpoint/${SageMakerEndpoints}
              - !Sub arn:${AWS::Partition}:sagemaker:${AWS::Region}:${AWS::AccountId}:endpoint/${EndpointPrefix.Value}*
              - !Sub arn:${AWS::Partition}:sagemaker:${AWS::Region}:${AWS::AccountId}:inference-component/*

  CheckerFunction:
    Type: AWS::Serverless::Function
    Properties:
      Description: Checks and profiles models, from where the workers stand
      CodeUri: functions/checker
      MemorySize: 1769  # a profile must measure the model, not this function's share of a core
      Timeout: 900
      VpcConfig: !If [InVpc, {SubnetIds: !Ref SubnetIds, SecurityGroupIds: !Ref SecurityGroupIds}, !Ref AWS::NoValue]
      Policies:
        - !Ref CallModelsPolicy
        - Statement:
            - Effect: Allow
              Action: [dynamodb:GetItem, dynamodb:BatchGetItem, dynamodb:PutItem, dynamodb:Query]
              Resource: !GetAtt StateTable.Arn
            - Effect: Allow
              Action: [dynamodb:GetItem, dynamodb:BatchGetItem]
              Resource: !GetAtt RegistryTable.Arn
            - Effect: Allow
              Action: [s3:GetObject, s3:ListBucket]  # a check takes after one of the batch's lines
              Resource: [!GetAtt DataBucket.Arn, !Sub "${DataBucket.Arn}/batches/*"]
            - Effect: Allow
              Action: states:StartExecution
              Resource: !Sub arn:${AWS::Partition}:states:${AWS::Region}:${AWS::AccountId}:stateMachine:${AWS::StackName}-model

  WorkerFunction:
    Type: AWS::Serverless::Function
    Properties:
      Description: Holds one lane of a model and keeps its window of calls full
      CodeUri: functions/worker
      MemorySize: !Ref WorkerMemoryMb
      Timeout: !Ref WorkerTimeoutSeconds
      RecursiveLoop: Allow  # each worker wakes its successor; the batches' deadlines end the chain
      VpcConfig: !If [InVpc, {SubnetIds: !Ref SubnetIds, SecurityGroupIds: !Ref SecurityGroupIds}, !Ref AWS::NoValue]
      Policies:
        - !Ref CallModelsPolicy
        - Statement:
            - Effect: Allow
              Action: [dynamodb:GetItem, dynamodb:BatchGetItem, dynamodb:PutItem, dynamodb:Query]
              Resource: !GetAtt StateTable.Arn
            - Effect: Allow
              Action: [dynamodb:GetItem, dynamodb:BatchGetItem]
              Resource: !GetAtt RegistryTable.Arn
            - Effect: Allow
              Action: dynamodb:BatchWriteItem
              Resource: !GetAtt ResultsTable.Arn
            - Effect: Allow
              Action: [s3:GetObject, s3:PutObject, s3:ListBucket]
              Resource: [!GetAtt DataBucket.Arn, !Sub "${DataBucket.Arn}/batches/*"]
            - Effect: Allow
              Action: [sqs:SendMessage, sqs:ReceiveMessage, sqs:DeleteMessage, sqs:GetQueueAttributes]
              Resource: !GetAtt ShardQueue.Arn
            - Effect: Allow
              Action: states:SendTaskSuccess  # takes no resource; the token is the permission
              Resource: "*"

  WorkerFunctionShard:  # no cap here: the lanes are the cap
    Type: AWS::Lambda::EventSourceMapping
    Properties:
      FunctionName: !Ref WorkerFunction
      EventSourceArn: !GetAtt ShardQueue.Arn
      BatchSize: 1

  FinalizerFunction:
    Type: AWS::Serverless::Function
    Properties:
      Description: Starts a batch's workers, fixes its ending and assembles its files
      CodeUri: functions/finalizer
      MemorySize: 1769
      Timeout: !Ref StepTimeoutSeconds
      Policies:
        - Statement:
            - Effect: Allow
              Action: [dynamodb:GetItem, dynamodb:BatchGetItem, dynamodb:PutItem, dynamodb:Query]
              Resource: !GetAtt StateTable.Arn
            - Effect: Allow
              Action: [dynamodb:GetItem, dynamodb:BatchGetItem]
              Resource: !GetAtt RegistryTable.Arn
            - Effect: Allow
              Action: dynamodb:Query
              Resource: !GetAtt ResultsTable.Arn
            - Effect: Allow
              Action: [s3:GetObject, s3:PutObject, s3:ListMultipartUploadParts]
              Resource: [!Sub "${DataBucket.Arn}/batches/*", !Sub "${OutputBucket.Arn}/*"]
            - Effect: Allow
              Action: s3:ListBucket
              Resource: [!GetAtt DataBucket.Arn, !GetAtt OutputBucket.Arn]
            - Effect: Allow
              Action: sqs:SendMessage
              Resource: !GetAtt ShardQueue.Arn
            - Effect: Allow
              Action: states:SendTaskSuccess
              Resource: "*"
            - Effect: Allow
              Action: s3:DeleteObject
              Resource: !Sub ${DataBucket.Arn}/batches/*/scratch/*

  EraseFilesPolicy:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      Description: For the functions that remove a deleted file's bytes
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: dynamodb:DeleteItem
            Resource: !GetAtt StateTable.Arn
          - Effect: Allow
            Action: [s3:DeleteObject, s3:DeleteObjectVersion]  # DeleteObjects is documented to need both
            Resource: !Sub ${InputBucket.Arn}/*
          - Effect: Allow
            Action: s3:DeleteObject
            Resource: [!Sub "${OutputBucket.Arn}/*", !Sub "${DataBucket.Arn}/files/*", !Sub "${DataBucket.Arn}/parts/*"]
          - Effect: Allow
            Action: [s3:ListBucketVersions, s3:ListBucketMultipartUploads]
            Resource: [!GetAtt InputBucket.Arn, !GetAtt DataBucket.Arn, !GetAtt OutputBucket.Arn]

  EraseBatchesPolicy:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      Description: For the functions that erase a batch, beside EraseFilesPolicy
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: [dynamodb:Query, dynamodb:BatchWriteItem]
            Resource: [!GetAtt StateTable.Arn, !GetAtt ResultsTable.Arn]
          - Effect: Allow
            Action: s3:DeleteObject
            Resource: !Sub ${DataBucket.Arn}/batches/*
          - Effect: Allow
            Action: s3:AbortMultipartUpload
            Resource: !Sub ${OutputBucket.Arn}/*

  NotifierFunction:
    Type: AWS::Serverless::Function
    Properties:
      Description: Announces an ended batch in S3, on EventBridge and to its owner's webhook
      CodeUri: functions/notifier
      Policies:
        - !Ref EraseFilesPolicy
        - Statement:
            - Effect: Allow
              Action: [dynamodb:GetItem, dynamodb:BatchGetItem, dynamodb:PutItem, dynamodb:DeleteItem]
              Resource: !GetAtt StateTable.Arn
            - Effect: Allow
              Action: dynamodb:GetItem
              Resource: !GetAtt RegistryTable.Arn
            - Effect: Allow
              Action: s3:PutObject
              Resource: !Sub ${OutputBucket.Arn}/*/batch.json
            - Effect: Allow
              Action: events:PutEvents
              Resource: !Sub arn:${AWS::Partition}:events:${AWS::Region}:${AWS::AccountId}:event-bus/default
            - Effect: Allow
              Action: secretsmanager:GetSecretValue
              Resource: !Sub arn:${AWS::Partition}:secretsmanager:${AWS::Region}:${AWS::AccountId}:secret:${AWS::StackName}/webhooks/*

  SweeperFunction:
    Type: AWS::Serverless::Function
    Properties:
      Description: Repairs lost wake-ups and dead executions, scales managed endpoints, and reports backlogs and stalls
      CodeUri: functions/sweeper
      Events:
        EveryMinute:
          Type: Schedule
          Properties: {Schedule: rate(1 minute)}
      Policies:
        - !Ref EraseFilesPolicy
        - !Ref EraseBatchesPolicy
        - Statement:
            - Effect: Allow
              Action: [dynamodb:GetItem, dynamodb:BatchGetItem, dynamodb:PutItem, dynamodb:Query]
              Resource: [!GetAtt StateTable.Arn, !Sub "${StateTable.Arn}/index/listings"]
            - Effect: Allow
              Action: [dynamodb:GetItem, dynamodb:BatchGetItem, dynamodb:Query]
              Resource: !GetAtt RegistryTable.Arn
            - Effect: Allow
              Action: sqs:SendMessage
              Resource: !GetAtt ShardQueue.Arn
            - Effect: Allow
              Action: [states:StartExecution, states:ListExecutions]
              Resource: !Ref BatchMachine
            - Effect: Allow
              Action: states:StartExecution
              Resource: !Sub arn:${AWS::Partition}:states:${AWS::Region}:${AWS::AccountId}:stateMachine:${AWS::StackName}-model
            - Effect: Allow
              Action: states:DescribeExecution
              Resource:
                - !Sub arn:${AWS::Partition}:states:${AWS::Region}:${AWS::AccountId}:execution:${AWS::StackName}-batch:*
                - !Sub arn:${AWS::Partition}:states:${AWS::Region}:${AWS::AccountId}:execution:${AWS::StackName}-model:*
            - Effect: Allow
              Action: [sagemaker:DescribeEndpoint, sagemaker:UpdateEndpointWeightsAndCapacities]
              Resource: !Sub arn:${AWS::Partition}:sagemaker:${AWS::Region}:${AWS::AccountId}:endpoint/${EndpointPrefix.Value}*
            - Effect: Allow
              Action: states:SendTaskSuccess
              Resource: "*"
            - Effect: Allow
              Action: events:PutEvents
              Resource: !Sub arn:${AWS::Partition}:events:${AWS::Region}:${AWS::AccountId}:event-bus/default

  ApiFunction:
    Type: AWS::Serverless::Function
    Properties:
      Description: OpenAI's Files and Batches API
      CodeUri: functions/api
      MemorySize: 1769
      Timeout: 29
      Events:
        Get: {Type: Api, Properties: {RestApiId: !Ref Api, Path: "/{proxy+}", Method: get}}
        Post: {Type: Api, Properties: {RestApiId: !Ref Api, Path: "/{proxy+}", Method: post}}
        Delete: {Type: Api, Properties: {RestApiId: !Ref Api, Path: "/{proxy+}", Method: delete}}
      Policies:
        - !Ref EraseFilesPolicy
        - !Ref EraseBatchesPolicy
        - Statement:
            - Effect: Allow
              Action: [dynamodb:GetItem, dynamodb:BatchGetItem, dynamodb:PutItem, dynamodb:Query]
              Resource: [!GetAtt StateTable.Arn, !Sub "${StateTable.Arn}/index/listings"]
            - Effect: Allow
              Action: [dynamodb:GetItem, dynamodb:BatchGetItem, dynamodb:Query]
              Resource: !GetAtt RegistryTable.Arn
            - Effect: Allow
              Action: dynamodb:Query
              Resource: !GetAtt ResultsTable.Arn
            - Effect: Allow
              Action: [s3:GetObject, s3:GetObjectVersion]
              Resource:
                - !Sub ${InputBucket.Arn}/*
                - !Sub ${OutputBucket.Arn}/*
                - !Sub ${DataBucket.Arn}/batches/*
            - Effect: Allow
              Action: [s3:GetObject, s3:PutObject, s3:ListMultipartUploadParts, s3:AbortMultipartUpload]
              Resource: [!Sub "${DataBucket.Arn}/files/*", !Sub "${DataBucket.Arn}/parts/*"]
            - Effect: Allow
              Action: [s3:ListBucket, s3:ListBucketVersions]
              Resource: [!GetAtt InputBucket.Arn, !GetAtt OutputBucket.Arn, !GetAtt DataBucket.Arn]
            - Effect: Allow
              Action: sqs:SendMessage
              Resource: !GetAtt ShardQueue.Arn
            - Effect: Allow
              Action: states:StartExecution
              Resource: !Ref BatchMachine
            - Effect: Allow
              Action: states:SendTaskSuccess
              Resource: "*"

  ConsoleFunction:
    Type: AWS::Serverless::Function
    Properties:
      Description: The web console
      CodeUri: functions/console
      MemorySize: 1769
      Timeout: 29
      Role: !GetAtt ApiFunctionRole.Arn  # it calls the API's routes in its own process, and does nothing else
      Events:
        Home: {Type: Api, Properties: {RestApiId: !Ref Api, Path: /console, Method: get}}
        Get: {Type: Api, Properties: {RestApiId: !Ref Api, Path: "/console/{proxy+}", Method: get}}
        Post: {Type: Api, Properties: {RestApiId: !Ref Api, Path: "/console/{proxy+}", Method: post}}

  Api:  # keys are checked in the function, since an authorizer's refusal is not OpenAI-shaped
    Type: AWS::Serverless::Api
    Properties:
      StageName: v1
      OpenApiVersion: 3.0.1  # or SAM adds a second stage, named Stage
      EndpointConfiguration: {Type: REGIONAL}
      BinaryMediaTypes: ["*~1*"]
      MethodSettings: !If
        - IsThrottled
        - - ResourcePath: /*
            HttpMethod: "*"
            ThrottlingRateLimit: !Ref ApiRequestsPerSecond
            ThrottlingBurstLimit: !Ref ApiRequestsPerSecond
        - !Ref AWS::NoValue
      GatewayResponses:
        REQUEST_TOO_LARGE:
          StatusCode: 413
          ResponseTemplates:
            application/json: >-
              {"error": {"type": "invalid_request_error", "param": null, "code": "request_too_large", "message":
              "A request can carry at most 4 MiB. Send a larger file with headrace run, through headrace proxy,
              in parts with /v1/uploads, or with aws s3 cp to the input bucket."}}
        DEFAULT_4XX:
          ResponseTemplates:
            application/json: >-
              {"error": {"type": "invalid_request_error", "param": null, "code": null, "message": $context.error.messageString}}
        DEFAULT_5XX:
          ResponseTemplates:
            application/json: >-
              {"error": {"type": "server_error", "param": null, "code": null, "message": $context.error.messageString}}

  # Managed models

  EndpointPrefix:  # a resource only so that it is written once
    Type: AWS::SSM::Parameter
    Properties:
      Description: The start of the name of all that this stack makes in SageMaker
      Type: String
      # From the stack's id, since its name may be the start of another's, or not in lower case.
      Value: !Sub ["hr-${Id}-", {Id: !Select [0, !Split ["-", !Select [2, !Split ["/", !Ref AWS::StackId]]]]}]

  EndpointRole:  # what a managed model's container runs as
    Type: AWS::IAM::Role
    Properties:
      PermissionsBoundary: !If [HasBoundary, !Ref PermissionsBoundaryArn, !Ref AWS::NoValue]
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement: [{Effect: Allow, Principal: {Service: sagemaker.amazonaws.com}, Action: sts:AssumeRole}]
      Policies:
        - PolicyName: serve
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: s3:GetObject
                Resource: !Sub ${DataBucket.Arn}/weights/*
              - Effect: Allow
                Action: s3:ListBucket
                Resource: !GetAtt DataBucket.Arn
                Condition: {StringLike: {s3:prefix: weights/*}}
              - Effect: Allow
                Action: [ecr:BatchCheckLayerAvailability, ecr:BatchGetImage, ecr:GetDownloadUrlForLayer]
                Resource: !Sub
                  - arn:${AWS::Partition}:ecr:${AWS::Region}:${VllmImageAccount}:repository/${Repository}
                  - Repository: !If [HasOwnImage, !Select [0, !Split [":", !Ref VllmImage]], vllm]
              - Effect: Allow
                Action: [ecr:GetAuthorizationToken, cloudwatch:PutMetricData]  # neither takes a resource
                Resource: "*"
              - Effect: Allow
                Action: [logs:CreateLogGroup, logs:CreateLogStream, logs:DescribeLogStreams, logs:PutLogEvents]
                Resource: !Sub arn:${AWS::Partition}:logs:${AWS::Region}:${AWS::AccountId}:log-group:/aws/sagemaker/Endpoints/${EndpointPrefix.Value}*

  DeployerFunction:
    Type: AWS::Serverless::Function
    Properties:
      Description: Creates and removes managed models' SageMaker endpoints
      CodeUri: functions/deployer
      Timeout: 900  # for the stack's deletion; a step takes seconds
      Policies:
        - Statement:
            - Effect: Allow
              Action: [dynamodb:GetItem, dynamodb:PutItem, dynamodb:Query]
              Resource: !GetAtt StateTable.Arn
            - Effect: Allow
              Action:
                - sagemaker:CreateModel
                - sagemaker:CreateEndpointConfig
                - sagemaker:CreateEndpoint
                - sagemaker:DescribeEndpoint
                - sagemaker:DeleteEndpoint
                - sagemaker:DeleteEndpointConfig
                - sagemaker:DeleteModel
              Resource:
                - !Sub arn:${AWS::Partition}:sagemaker:${AWS::Region}:${AWS::AccountId}:model/${EndpointPrefix.Value}*
                - !Sub arn:${AWS::Partition}:sagemaker:${AWS::Region}:${AWS::AccountId}:endpoint-config/${EndpointPrefix.Value}*
                - !Sub arn:${AWS::Partition}:sagemaker:${AWS::Region}:${AWS::AccountId}:endpoint/${EndpointPrefix.Value}*
            - Effect: Allow
              Action: [logs:CreateLogGroup, logs:PutRetentionPolicy]
              Resource: !Sub arn:${AWS::Partition}:logs:${AWS::Region}:${AWS::AccountId}:log-group:/aws/sagemaker/Endpoints/${EndpointPrefix.Value}*
            - Effect: Allow
              Action: iam:PassRole
              Resource: !GetAtt EndpointRole.Arn
              Condition: {StringEquals: {iam:PassedToService: sagemaker.amazonaws.com}}
            - Effect: Allow
              Action: states:StartExecution
              Resource: !Sub arn:${AWS::Partition}:states:${AWS::Region}:${AWS::AccountId}:stateMachine:${AWS::StackName}-model

  DeployerCarriesOnPolicy:  # apart from the function's other rights, where naming it would be circular
    Type: AWS::IAM::Policy
    Properties:
      PolicyName: carry-on
      Roles: [!Ref DeployerFunctionRole]
      PolicyDocument:
        Version: "2012-10-17"
        Statement: [{Effect: Allow, Action: lambda:InvokeFunction, Resource: !GetAtt DeployerFunction.Arn}]

  ManagedEndpoints:  # deleting it removes them, while the deployer and both roles are still there
    Type: Custom::ManagedEndpoints
    DependsOn: DeployerCarriesOnPolicy
    Metadata:  # DependsOn cannot name what may not exist
      ReadsItsTableWith: !If [HasKey, !Ref UseKeyPolicy, ""]
    Properties:
      ServiceToken: !GetAtt DeployerFunction.Arn
      ServiceTimeout: 1800  # a deployer that cannot start would otherwise hold the stack for an hour

  # Access

  UseKeyPolicy:
    Type: AWS::IAM::ManagedPolicy
    Condition: HasKey
    Properties:
      Description: For whoever reads or writes the stack's buckets and tables under KmsKeyArn
      Roles:
        - !Ref IntakeFunctionRole
        - !Ref SplitterFunctionRole
        - !Ref CheckerFunctionRole
        - !Ref WorkerFunctionRole
        - !Ref FinalizerFunctionRole
        - !Ref NotifierFunctionRole
        - !Ref SweeperFunctionRole
        - !Ref ApiFunctionRole
        - !Ref DeployerFunctionRole
        - !Ref EndpointRole
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: [kms:Decrypt, kms:GenerateDataKey]
            Resource: !Ref KmsKeyArn
            Condition:
              StringEquals:
                kms:ViaService: [!Sub "s3.${AWS::Region}.amazonaws.com", !Sub "dynamodb.${AWS::Region}.amazonaws.com"]

  OperatorPolicy:  # attached to nobody
    Type: AWS::IAM::ManagedPolicy
    Properties:
      Description: All that the operator's commands need
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Sid: FindTheStack
            Effect: Allow
            Action: cloudformation:DescribeStacks
            Resource: !Sub arn:${AWS::Partition}:cloudformation:${AWS::Region}:${AWS::AccountId}:stack/${AWS::StackName}/*
          - Sid: CheckModels
            Effect: Allow
            Action: [lambda:GetFunctionConfiguration, lambda:InvokeFunction]
            Resource: !GetAtt CheckerFunction.Arn
          - Sid: KeepRecords
            Effect: Allow
            Action: [dynamodb:GetItem, dynamodb:BatchGetItem, dynamodb:Query, dynamodb:PutItem, dynamodb:DeleteItem]
            Resource: [!GetAtt RegistryTable.Arn, !GetAtt StateTable.Arn, !Sub "${StateTable.Arn}/index/listings"]
          - Sid: KeepSecrets
            Effect: Allow
            Action:
              - secretsmanager:CreateSecret
              - secretsmanager:GetSecretValue
              - secretsmanager:PutSecretValue
              - secretsmanager:DeleteSecret
            Resource: !Sub arn:${AWS::Partition}:secretsmanager:${AWS::Region}:${AWS::AccountId}:secret:${AWS::StackName}/*
          - Sid: WakeWorkers
            Effect: Allow
            Action: sqs:SendMessage
            Resource: !GetAtt ShardQueue.Arn
          - Sid: DeployModels
            Effect: Allow
            Action: states:StartExecution
            Resource: !Ref ModelMachine
          - Sid: StageWeights
            Effect: Allow
            Action: [s3:GetObject, s3:PutObject, s3:ListMultipartUploadParts]
            Resource: !Sub ${DataBucket.Arn}/weights/*
          - Sid: ListObjects
            Effect: Allow
            Action: [s3:ListBucket, s3:ListBucketVersions, s3:ListBucketMultipartUploads]
            Resource: [!GetAtt InputBucket.Arn, !GetAtt OutputBucket.Arn, !GetAtt DataBucket.Arn]
          - Sid: EraseObjects
            Effect: Allow
            Action: [s3:DeleteObject, s3:DeleteObjectVersion, s3:AbortMultipartUpload]
            Resource: [!Sub "${InputBucket.Arn}/*", !Sub "${OutputBucket.Arn}/*", !Sub "${DataBucket.Arn}/*"]
          - Sid: EraseRecords
            Effect: Allow
            Action: [dynamodb:Scan, dynamodb:Query, dynamodb:BatchWriteItem]
            Resource: [!GetAtt StateTable.Arn, !GetAtt ResultsTable.Arn]
          - Sid: CancelBatches
            Effect: Allow
            Action: states:SendTaskSuccess
            Resource: "*"

  # State machines

  BatchMachine:
    Type: AWS::Serverless::StateMachine
    Properties:
      Name: !Sub ${AWS::StackName}-batch
      DefinitionUri: statemachine/batch.asl.yaml
      PermissionsBoundary: !If [HasBoundary, !Ref PermissionsBoundaryArn, !Ref AWS::NoValue]
      DefinitionSubstitutions:
        Splitter: !GetAtt SplitterFunction.Arn
        Checker: !GetAtt CheckerFunction.Arn
        Finalizer: !GetAtt FinalizerFunction.Arn
        Notifier: !GetAtt NotifierFunction.Arn
        Partition: !Ref AWS::Partition
      Policies:
        - Statement:
            - Effect: Allow
              Action: lambda:InvokeFunction
              Resource:
                - !GetAtt SplitterFunction.Arn
                - !GetAtt CheckerFunction.Arn
                - !GetAtt FinalizerFunction.Arn
                - !GetAtt NotifierFunction.Arn

  ModelMachine:
    Type: AWS::Serverless::StateMachine
    DependsOn: ManagedEndpoints  # so it is deleted first, and makes no endpoint behind the clean-up's back
    Properties:
      Name: !Sub ${AWS::StackName}-model
      DefinitionUri: statemachine/model.asl.yaml
      PermissionsBoundary: !If [HasBoundary, !Ref PermissionsBoundaryArn, !Ref AWS::NoValue]
      DefinitionSubstitutions:
        Deployer: !GetAtt DeployerFunction.Arn
        Checker: !GetAtt CheckerFunction.Arn
      Policies:
        - Statement:
            - Effect: Allow
              Action: lambda:InvokeFunction
              Resource: [!GetAtt DeployerFunction.Arn, !GetAtt CheckerFunction.Arn]

  # Alarms and the dashboard

  DeadLettersAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: An upload or a wake-up could not be handled. See docs/operations.md.
      Namespace: AWS/SQS
      MetricName: ApproximateNumberOfMessagesVisible
      Dimensions: [{Name: QueueName, Value: !GetAtt DeadLetterQueue.QueueName}]
      Statistic: Maximum
      Period: 60
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: !If [HasAlarmTopic, [!Ref AlarmTopicArn], []]

  FailedExecutionsAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: A batch met a fault of the stack's own. See docs/operations.md.
      Namespace: AWS/States
      MetricName: ExecutionsFailed
      Dimensions: [{Name: StateMachineArn, Value: !Ref BatchMachine}]
      Statistic: Sum
      Period: 60
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: !If [HasAlarmTopic, [!Ref AlarmTopicArn], []]

  StuckEndpointAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: A managed model's endpoint could not be removed, and may be billing. See docs/models.md.
      Namespace: AWS/States
      MetricName: ExecutionsFailed
      Dimensions: [{Name: StateMachineArn, Value: !Ref ModelMachine}]
      Statistic: Sum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: !If [HasAlarmTopic, [!Ref AlarmTopicArn], []]

  SweeperAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: The sweeper keeps failing, so lost work is not picked up. See docs/operations.md.
      Namespace: AWS/Lambda
      MetricName: Errors
      Dimensions: [{Name: FunctionName, Value: !Ref SweeperFunction}]
      Statistic: Sum
      Period: 300
      EvaluationPeriods: 2
      ComparisonOperator: GreaterThanThreshold
      Threshold: 2
      TreatMissingData: notBreaching
      AlarmActions: !If [HasAlarmTopic, [!Ref AlarmTopicArn], []]

  Dashboard:
    Type: AWS::CloudWatch::Dashboard
    Properties:
      DashboardName: !Sub ${AWS::StackName}-${AWS::Region}
      DashboardBody: !Sub |
        {"widgets": [
          {"type": "metric", "width": 12, "properties": {"title": "Backlog (lines)", "region": "${AWS::Region}", "metrics": [
            [{"id": "a", "expression": "SEARCH('{Headrace,service,model} service=\"${AWS::StackName}\" MetricName=\"Backlog\"', 'Maximum', 60)"}]]}},
          {"type": "metric", "width": 12, "properties": {"title": "Calls in flight", "region": "${AWS::Region}", "metrics": [
            [{"id": "a", "expression": "SEARCH('{Headrace,service,model} service=\"${AWS::StackName}\" MetricName=\"CallsInFlight\"', 'Maximum', 60)"}]]}},
          {"type": "metric", "width": 8, "properties": {"title": "Lines a second", "region": "${AWS::Region}", "metrics": [
            [{"id": "a", "visible": false, "expression": "SEARCH('{Headrace,service,model} service=\"${AWS::StackName}\" MetricName=\"Lines\"', 'Sum', 60)"}],
            [{"id": "b", "expression": "a / 60"}]]}},
          {"type": "metric", "width": 8, "properties": {"title": "Tokens a second", "region": "${AWS::Region}", "metrics": [
            [{"id": "a", "visible": false, "expression": "SEARCH('{Headrace,service,model} service=\"${AWS::StackName}\" (MetricName=\"InputTokens\" OR MetricName=\"OutputTokens\")', 'Sum', 60)"}],
            [{"id": "b", "expression": "a / 60"}]]}},
          {"type": "metric", "width": 8, "properties": {"title": "Errors by kind", "region": "${AWS::Region}", "metrics": [
            [{"id": "a", "expression": "SEARCH('{Headrace,service,model,kind} service=\"${AWS::StackName}\" MetricName=\"Errors\"', 'Sum', 60)"}]]}},
          {"type": "alarm", "width": 24, "height": 2, "properties": {"title": "Alarms", "alarms": [
            "${DeadLettersAlarm.Arn}", "${FailedExecutionsAlarm.Arn}", "${StuckEndpointAlarm.Arn}", "${SweeperAlarm.Arn}"]}},
          {"type": "log", "width": 24, "properties": {"title": "Warnings", "region": "${AWS::Region}",
            "query": "SOURCE '${LogGroup}' | filter level in ['WARNING', 'ERROR'] | fields @timestamp, batch_id, model, message | sort @timestamp desc | limit 100"}}
        ]}

Outputs:
  BaseUrl:
    Description: The base_url for OpenAI clients, and HEADRACE_BASE_URL
    Value: !Sub https://${Api}.execute-api.${AWS::Region}.${AWS::URLSuffix}/v1
  ConsoleUrl:
    Description: The web console. Sign in with an API key
    Value: !Sub https://${Api}.execute-api.${AWS::Region}.${AWS::URLSuffix}/v1/console
  InputBucket:
    Description: Put a JSONL file here to start a batch
    Value: !Ref InputBucket
  OutputBucket:
    Description: Results arrive here, under the input's key
    Value: !Ref OutputBucket
  OperatorPolicy:
    Description: Attach this to whoever runs the operator's commands
    Value: !Ref OperatorPolicy
  UseKeyPolicy:
    Condition: HasKey
    Description: Attach this to the operator too, and to whoever uses the buckets directly
    Value: !Ref UseKeyPolicy
  LogGroup:
    Description: Every function's logs
    Value: !Ref LogGroup
  CheckerFunction:
    Description: The operator's commands read the stack's settings from this function, and check models through it
    Value: !Ref CheckerFunction
  Format:
    Description: What this stack's functions can read. A newer command refuses to write to it
    Value: "2"
  OldestCommandFormat:
    Description: A command of an older format refuses to write to this stack
    Value: "1"
